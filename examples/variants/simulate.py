"""A made-up genome, variants to plant in it, and paired reads that carry them."""

from __future__ import annotations

import random
from collections.abc import Iterator

BASES = "ACGT"
COMPLEMENT = str.maketrans(BASES, "TGCA")
READ_LENGTH = 100
ERROR_RATE = 0.002
# Sites lie this far from each other and from the ends, so no read has to span two.
SPACING = 1000


def genome(LENGTH: int) -> str:
    dice = random.Random(0)
    return "".join(f">{name}\n{''.join(dice.choices(BASES, k=LENGTH))}\n" for name in ("chr1", "chr2"))


def chromosomes(fasta: str) -> Iterator[tuple[str, str]]:
    for record in fasta.split(">")[1:]:
        header, _, lines = record.partition("\n")
        yield header.split()[0], "".join(lines.split()).upper()


def alleles(bases: str, at: int) -> tuple[str, str]:
    """The variant at a site, which is the same in every sample that has it.

    What is inserted or deleted never ends in the base before it, so a caller cannot move it to the left.
    """
    base = bases[at]
    other = BASES[(BASES.index(base) + 1 + at // SPACING % 3) % 4]
    kind = at // SPACING % 5
    if kind == 0:
        return base, base + "GA" + other
    if kind == 1 and bases[at + 2] != base:
        return bases[at : at + 3], base
    return base, other


def plant(fasta: str, seed: int) -> str:
    """A line for each variant: chromosome, position from 1, reference, alternative and genotype."""
    dice, lines = random.Random(seed), []
    for name, bases in chromosomes(fasta):
        for at in range(SPACING, len(bases) - SPACING + 1, SPACING):
            genotype = dice.choice(["0/0", "0/1", "1/1"])
            if genotype != "0/0" and set(bases[at : at + 3]) <= set(BASES):
                lines.append("\t".join([name, str(at + 1), *alleles(bases, at), genotype]) + "\n")
    return "".join(lines)


def haplotypes(fasta: str, planted: str) -> Iterator[str]:
    """Both copies of each chromosome."""
    variants = [line.split("\t") for line in planted.splitlines()]
    for name, bases in chromosomes(fasta):
        for copy in (0, 1):
            changed = list(bases)
            # From the end, so that an insertion moves no site that is still to come.
            for chromosome, position, reference, alternative, genotype in reversed(variants):
                if chromosome == name and genotype.split("/")[copy] == "1":
                    at = int(position) - 1
                    changed[at : at + len(reference)] = alternative
            yield "".join(changed)


def sequence(fasta: str, planted: str, depth: int, seed: int) -> tuple[str, str]:
    """Two FASTQ files, with a read from each end of every fragment."""
    dice = random.Random(seed)
    files: tuple[list[str], list[str]] = ([], [])
    for bases in haplotypes(fasta, planted):
        for _ in range(len(bases) * depth // (4 * READ_LENGTH)):
            size = min(dice.randint(250, 350), len(bases))
            start = dice.randint(0, len(bases) - size)
            fragment = bases[start : start + size]
            for file, strand in zip(files, (fragment, fragment.translate(COMPLEMENT)[::-1])):
                read = list(strand[:READ_LENGTH])
                if dice.random() < ERROR_RATE * len(read):
                    read[dice.randrange(len(read))] = dice.choice(BASES)
                file.append(f"@read{len(file)}\n{''.join(read)}\n+\n{'?' * len(read)}\n")
    return "".join(files[0]), "".join(files[1])
