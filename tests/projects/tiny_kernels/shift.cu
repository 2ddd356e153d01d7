#include "constants.h"

__global__ void shift(float *data) { data[threadIdx.x] += OFFSET; }

void launch_shift(float *data, int count) { shift<<<1, count>>>(data); }
