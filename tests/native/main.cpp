#include <map>

#include "driver.h"

namespace heurcache::test {

static std::map<std::string, std::function<bool()>>& tests() {
  static std::map<std::string, std::function<bool()>> by_name;
  return by_name;
}

Test::Test(const char* name, bool (*passes)()) { tests()[name] = passes; }

Test::Test(const char* name, void (*check)()) {
  tests()[name] = [check] { return check(), true; };
}

}  // namespace heurcache::test

int main() {
  using namespace heurcache::test;
  bool passed = true;
  for (const auto& [name, passes] : tests()) {
    restart_random();
    passed &= passes();
  }
  return report() && passed ? 0 : 1;
}
