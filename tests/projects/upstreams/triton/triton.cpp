#include <zlib.h>

#include <filesystem>
#include <iostream>

#warning "gcc warns of things that upstream's clang does not"

extern void (*needed_by_llvm[])();

int main() { std::cout << zlibVersion() << std::filesystem::current_path() << needed_by_llvm; }
