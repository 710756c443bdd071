kernel void scale(global const float *a, global float *r, float FACTOR, int i) {
    r[get_global_id(0)] = a[get_global_id(0)] * FACTOR + i;
}
