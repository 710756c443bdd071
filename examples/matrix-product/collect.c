#include <ride.h>

int main(void) {
    size_t tiles = rnumber("N"), side = rnumber("SIDE"), width = tiles * side;
    float *r = malloc(width * width * sizeof *r);
    for (size_t at = 0; at < rcount("tiles"); at++) {
        const float *tile = rentry("tiles", at)->data;
        float *corner = r + (at / tiles * width + at % tiles) * side;
        for (size_t y = 0; y < side; y++) memcpy(corner + y * width, tile + y * side, side * sizeof *r);
    }
    return rput("r", r, width * width * sizeof *r);
}
