// Like upstream's, it includes nothing that defines FLT_MAX.
__global__ void lowest(float *out) { *out = -FLT_MAX; }

extern "C" void launch(float *out) { lowest<<<1, 1>>>(out); }
