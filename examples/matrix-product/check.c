/* Compares the blocked product with the plain one, and fails if they differ. */
#include <ride.h>

int main(void) {
    size_t width = rnumber("N") * rnumber("SIDE"), right = 0;
    const float *a = rget("a")->data, *b = rget("b")->data, *product = rget("product")->data;
    float *row = malloc(width * sizeof *row);
    for (size_t y = 0; y < width; y++) {
        memset(row, 0, width * sizeof *row);
        for (size_t k = 0; k < width; k++)
            for (size_t x = 0; x < width; x++) row[x] += a[y * width + k] * b[k * width + x];
        for (size_t x = 0; x < width; x++) right += row[x] == product[y * width + x];
    }
    char verdict[80];
    rput("r", verdict, snprintf(verdict, sizeof verdict, "%zu of %zu entries are right\n", right, width * width));
    fputs(verdict, stdout);
    return right != width * width;
}
