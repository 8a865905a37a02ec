# SPDX-License-Identifier: BSD-2-Clause
# clang's build is that of packages.source.
set(here ${CMAKE_CURRENT_SOURCE_DIR})

# portability_test(NAME LABELS COMMAND...)
function(portability_test name labels)
	add_test(NAME portability.${name} COMMAND env BUILD_DIR=${PROJECT_BINARY_DIR} ${ARGN})
	set_tests_properties(portability.${name} PROPERTIES LABELS "portability;${labels}" TIMEOUT 1200
		SKIP_RETURN_CODE 77)
endfunction()

portability_test(old-gcc "" ${here}/build old-gcc)
portability_test(musl "" ${here}/build musl)
portability_test(aarch64-build "" ${here}/build aarch64)
portability_test(aarch64-layouts "" ${here}/layouts)
portability_test(aarch64 "" ${here}/run-aarch64 ${here}/in-guest)
set_tests_properties(portability.aarch64-build PROPERTIES FIXTURES_SETUP aarch64)
set_tests_properties(portability.aarch64 PROPERTIES FIXTURES_REQUIRED aarch64 PROCESSORS 2)
