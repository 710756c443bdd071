#include <ride.h>

int main(void) {
    float *a = rget("a")->data;
    const float *b = rget("b")->data;
    size_t size = rget("a")->size;
    /* This changes only our own copy of the input. */
    for (size_t at = 0; at < size / sizeof *a; at++) a[at] += b[at];
    return rput("r", a, size);
}
