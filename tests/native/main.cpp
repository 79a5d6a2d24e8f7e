#include "driver.h"

int main() {
  heurcache::test::check_products();
  heurcache::test::check_convolutions();
  const bool kernels_passed = heurcache::test::report();
  return heurcache::test::check_pool() && kernels_passed ? 0 : 1;
}
