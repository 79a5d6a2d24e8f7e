#include "driver.h"

int main() {
  heurcache::test::check_products();
  heurcache::test::check_convolutions();
  return heurcache::test::report() ? 0 : 1;
}
