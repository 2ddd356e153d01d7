cmake_minimum_required(VERSION 3.22)
project(mslk CXX)
find_package(Torch REQUIRED)  # turns TORCH_CUDA_ARCH_LIST into flags
add_library(mslk SHARED kernel.cu)
set_target_properties(mslk PROPERTIES PREFIX "")
target_link_libraries(mslk ${TORCH_LIBRARIES})
install(TARGETS mslk DESTINATION mslk)
