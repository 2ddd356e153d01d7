// A header of torch's, whose directory names the Python version.
#include <cstdint>
#include <ATen/cuda/detail/PhiloxCudaStateRaw.cuh>

#include "constants.h"

namespace {
__global__ void scale(float *data) { data[threadIdx.x] *= FACTOR; }
}

void launch_scale(float *data, int count) { scale<<<1, count>>>(data); }
