__global__ void fill(float *out) { out[threadIdx.x] = 1; }

extern "C" void launch(float *out) { fill<<<1, 32>>>(out); }
