# The flags and the names of the libraries are upstream's.
cmake_minimum_required(VERSION 3.20)
project(triton CXX C)
if(CMAKE_MAJOR_VERSION GREATER 3)
  message(FATAL_ERROR "upstream needs CMake 3")
endif()
set(CMAKE_CXX_FLAGS_TRITONRELBUILDWITHASSERTS "-O2 -g")
string(APPEND CMAKE_CXX_FLAGS " -fPIC -std=gnu++17 -Werror -Wno-covered-switch-default")
string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--exclude-libs,ALL")
link_libraries(stdc++fs)

# Only for the header. Linking ZLIB::ZLIB would hide whether a bare `z` is found.
find_package(ZLIB REQUIRED)
include_directories(${ZLIB_INCLUDE_DIRS})

add_library(LLVMSupport STATIC llvm.cpp)
add_library(triton SHARED triton.cpp)
set_target_properties(triton PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/triton/_C)
add_executable(triton-opt triton.cpp)
foreach(target triton triton-opt)
  target_link_libraries(${target} PRIVATE LLVMSupport z)
endforeach()
