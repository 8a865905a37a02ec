# SPDX-License-Identifier: BSD-2-Clause
# Somebody else's project, which knows anyverbs only as it is installed.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES C)
find_package(anyverbs 0.1 REQUIRED)
if(NOT EXISTS ${anyverbs_PROVIDER_DIR}/rxe.so)
	message(FATAL_ERROR "${anyverbs_PROVIDER_DIR} is not the folder of providers")
endif()

add_executable(connect ${SOURCES}/examples/connect.c)
target_link_libraries(connect PRIVATE anyverbs::rdmacm)
add_executable(connect_static ${SOURCES}/examples/connect.c)
target_link_libraries(connect_static PRIVATE anyverbs::rdmacm_static)
install(TARGETS connect connect_static DESTINATION bin)

add_executable(use ${SOURCES}/tests/core/outside/use.c)
target_link_libraries(use PRIVATE anyverbs::ibverbs)

add_library(tiny MODULE ${SOURCES}/tests/core/outside/tiny.c)
target_link_libraries(tiny PRIVATE anyverbs::ibverbs)
set_target_properties(tiny PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY software)
