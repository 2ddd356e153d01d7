#include <cuda_profiler_api.h>
#include <cudnn.h>
#include <cufft.h>
#include <cufile.h>
#include <cupti.h>
#include <cusparseLt.h>
#include <nccl.h>
#include <nvml.h>

extern "C" bool has_libraries() {
    int version = 0;
    return cudnnGetVersion() && ncclGetVersion(&version) == 0 && cufftGetVersion(&version) == 0;
}
