cmake_minimum_required(VERSION 3.20...3.31)
project(triton C CXX)
if(CMAKE_MAJOR_VERSION GREATER 3)
  message(FATAL_ERROR "upstream needs CMake 3")
endif()
find_package(ZLIB REQUIRED)  # as LLVM's own package does
file(WRITE ${CMAKE_BINARY_DIR}/triton.cpp
     "#include <iostream>\n#include <zlib.h>\nvoid say() { std::cout << zlibVersion(); }")
add_library(triton SHARED ${CMAKE_BINARY_DIR}/triton.cpp)
set_target_properties(triton PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/triton/_C)
target_link_libraries(triton ZLIB::ZLIB)
