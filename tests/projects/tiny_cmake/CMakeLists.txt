cmake_minimum_required(VERSION 3.27)
project(tiny CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(CUDAToolkit REQUIRED)
find_package(PNG REQUIRED)
include(FetchContent)
FetchContent_Declare(constants GIT_REPOSITORY https://example.invalid/constants.git GIT_TAG v2)
FetchContent_MakeAvailable(constants)

Python_add_library(sums MODULE USE_SABI 3.10 WITH_SOABI sums.cu)
set_target_properties(sums PROPERTIES
                      CUDA_ARCHITECTURES "75;90"  # hard-coded, as many a package has it
                      CUDA_RUNTIME_LIBRARY Static
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/tiny_kernels)
target_include_directories(sums PRIVATE ${constants_SOURCE_DIR} ${TABLE_DIR})
target_link_libraries(sums PRIVATE ${TORCH_DIR}/lib/libc10.so PNG::PNG CUDA::cuda_driver)
