// Parts of libstdc++ whose symbol versions depend on the compiler.
#include <omp.h>

#include <condition_variable>
#include <filesystem>
#include <iostream>

void wait_for(std::condition_variable &changed, std::unique_lock<std::mutex> &lock) {
    changed.wait(lock);
    std::cout << std::filesystem::current_path() << omp_get_max_threads();
}
