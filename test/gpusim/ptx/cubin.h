#pragma once

#include <functional>
#include <map>
#include <string>

namespace gpusim {

/// What the simulator needs of a cubin. The machine code is not read.
struct Cubin {
  int sm = 0;
  std::string ptx;                                    // empty unless it was compiled with -lineinfo
  std::map<std::string, int, std::less<>> registers;  // for each thread, by kernel
};

bool isElf(const void* image);
/// Refuses an ELF file that is not a cubin.
Cubin readCubin(const void* image);

}  // namespace gpusim
