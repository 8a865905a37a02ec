# SPDX-License-Identifier: BSD-2-Clause
if(NOT TARGET provider_mlx5)
	return()
endif()
include(CheckIncludeFile)
check_include_file(infiniband/mlx5dv.h HAVE_MLX5DV_H)
if(NOT HAVE_MLX5DV_H OR CMAKE_CROSSCOMPILING)
	unset(HAVE_MLX5DV_H CACHE)
	add_test(NAME mlx5.model COMMAND bash -c ". ${PROJECT_SOURCE_DIR}/tests/harness/lib.sh
		missing 'the model needs a native build and infiniband/mlx5dv.h (libibverbs-dev)'")
	set_tests_properties(mlx5.model PROPERTIES LABELS mlx5 TIMEOUT 10 SKIP_RETURN_CODE 77)
	return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_subdirectory(model)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# These link the model rather than preload it. LD_LIBRARY_PATH chooses their verbs library.
add_library(mlx5_rig STATIC rig.c)
target_link_libraries(mlx5_rig PUBLIC mlx5_model ibverbs)
target_link_options(mlx5_rig INTERFACE LINKER:--enable-new-dtags)
add_executable(mlx5_stream stream.c)
add_executable(mlx5_test_provider provider/main.c provider/fixture.c provider/device.c
	provider/objects.c provider/posting.c)
add_executable(mlx5_test_threads test_threads.c)
foreach(program stream test_provider test_threads)
	target_link_libraries(mlx5_${program} PRIVATE mlx5_rig Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_link_libraries(mlx5_test_provider PRIVATE PkgConfig::CMOCKA)

# mlx5_test(NAME LABELS COMMAND...)
function(mlx5_test name labels)
	add_test(NAME mlx5.${name} COMMAND env BUILD_DIR=${PROJECT_BINARY_DIR} ${ARGN})
	set_tests_properties(mlx5.${name} PROPERTIES LABELS "mlx5;${labels}" TIMEOUT 300
		SKIP_RETURN_CODE 77)
endfunction()
set(here ${CMAKE_CURRENT_SOURCE_DIR})

# mlx5_conformance(NAME LIBRARY LABELS OPTION...)
function(mlx5_conformance name library labels)
	mlx5_test(conformance.${library}.${name} "${labels}" ${here}/on-model ${library}
		$<TARGET_FILE:conformance> -j 2 --pin-skips
		--known ${PROJECT_SOURCE_DIR}/tests/conformance/known.txt --known ${here}/known.txt ${ARGN})
endfunction()

# The vendor's libraries validate the model, and the model then validates ours.
set(extended --post wr --poll ex)
mlx5_conformance(infiniband stock "" -d mlx5_0)
mlx5_conformance(roce stock "" -d mlx5_1 ${extended})
mlx5_conformance(infiniband ours "quick" -d mlx5_0)
mlx5_conformance(roce ours "sanitize" -d mlx5_1 ${extended})
mlx5_conformance(no-blueflame ours "" -d mlx5_2 --gid 0 --far same)

# Not through on-model: ThreadSanitizer cannot start behind a preloaded library.
set(linked ANYVERBS_DRIVER=own SYSFS_PATH=${CMAKE_CURRENT_BINARY_DIR}/model/sys
	LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib)
mlx5_test(streams "" ${here}/compare-streams)
mlx5_test(provider "quick;sanitize" ${linked} $<TARGET_FILE:mlx5_test_provider>)
mlx5_test(counter-wrap "" ${linked} $<TARGET_FILE:mlx5_test_provider> --slow)
mlx5_test(threads "quick;sanitize;tsan" ${linked} $<TARGET_FILE:mlx5_test_threads>)
mlx5_test(programs "" ${here}/test-programs)
