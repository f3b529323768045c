abi <abi/4.0>,
include <tunables/global>
profile bogie "/usr/bin/bogie" flags=(unconfined) {
  userns,
}
