#pragma once

#include <ostream>

namespace gpusim::test {

/// The body of a kernel whose blocks exchange values, and what the simulator should find in it.
struct ClusterProtocol {
  const char* name;
  const char* fault;  // a regular expression, or null
  const char* body;
};

inline void PrintTo(const ClusterProtocol& protocol, std::ostream* stream) { *stream << protocol.name; }

}  // namespace gpusim::test
