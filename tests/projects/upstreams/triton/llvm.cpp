// What the prebuilt LLVM needs of libstdc++ beyond gcc 11's. The second came with gcc 13.
void assert_fail() asm("_ZSt21__glibcxx_assert_failPKciS0_S0_");
void replace_cold() asm("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm");

void (*needed_by_llvm[])() = {assert_fail, replace_cold};
