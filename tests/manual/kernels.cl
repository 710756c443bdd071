kernel void multiply(global const float *a, global const float *b, global float *r) { r[0] = a[0] * b[0]; }
kernel void square(global const char *a, global char *r) { r[0] = a[0]; }
