#include <ride.h>

int main(void) {
    size_t side = rnumber("SIDE");
    const float *a = rget("a")->data, *b = rget("b")->data;
    float *r = calloc(side * side, sizeof *r);
    for (size_t y = 0; y < side; y++)
        for (size_t k = 0; k < side; k++)
            for (size_t x = 0; x < side; x++) r[y * side + x] += a[y * side + k] * b[k * side + x];
    return rput("r", r, side * side * sizeof *r);
}
