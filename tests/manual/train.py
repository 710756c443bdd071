def fit(data: int, seed: int) -> int:
    return data + seed
