# SPDX-License-Identifier: BSD-2-Clause
cmake_minimum_required(VERSION 3.16)
project(anyverbs VERSION 0.1.0 LANGUAGES C)

option(ANYVERBS_TESTS "Build the tests and benchmarks (needs cmocka)" OFF)
option(ANYVERBS_WERROR "Treat compiler warnings as errors" OFF)
set(ANYVERBS_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

include(packaging/Layout.cmake)
include(buildlib/Setup.cmake)

set(parts libibverbs librdmacm providers tools examples man packaging)
if(ANYVERBS_TESTS)
	include(buildlib/Testing.cmake)
	list(APPEND parts tests bench)
endif()
foreach(part IN LISTS parts)
	if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
		add_subdirectory(${part})
	endif()
endforeach()
