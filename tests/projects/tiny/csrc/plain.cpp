// Does not link torch, and iostream needs a newer libstdc++ than manylinux_2_28 has.
#include <iostream>
#include <sstream>

extern "C" int count_digits(int number) {
    std::ostringstream text;
    text << number;
    if (number < 0) std::cerr << __FILE__ << ": negative\n";
    return text.str().size();
}
