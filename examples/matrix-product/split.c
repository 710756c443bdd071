/* One tile of a matrix. The matrix is mapped, so only the tile's part is read. */
#include <ride.h>

int main(void) {
    size_t side = rnumber("SIDE"), width = rnumber("N") * side;
    const float *a = rget("a")->data;
    const float *corner = a + (rnumber("row") * width + rnumber("column")) * side;
    float *r = malloc(side * side * sizeof *r);
    for (size_t y = 0; y < side; y++) memcpy(r + y * side, corner + y * width, side * sizeof *r);
    return rput("r", r, side * side * sizeof *r);
}
