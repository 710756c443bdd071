/* Arguments bind by name: a, b and r to the rule's locals, and SIDE to the param. */

kernel void multiply(global const float *a, global const float *b, global float *r, int SIDE) {
    size_t x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < SIDE; k++) sum += a[y * SIDE + k] * b[k * SIDE + x];
    r[y * SIDE + x] = sum;
}

kernel void add(global const float *a, global const float *b, global float *r) {
    size_t at = get_global_id(0);
    r[at] = a[at] + b[at];
}
