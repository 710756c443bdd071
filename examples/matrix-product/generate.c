/* A matrix of small whole numbers, whose products are exact in any order of summation. */
#include <ride.h>

int main(void) {
    size_t width = rnumber("N") * rnumber("SIDE"), seed = rnumber("seed");
    float *r = malloc(width * width * sizeof *r);
    for (size_t y = 0; y < width; y++)
        for (size_t x = 0; x < width; x++) r[y * width + x] = (float)((y * 31 + x * 17 + y * x * seed) % 13) - 6;
    return rput("r", r, width * width * sizeof *r);
}
