# SPDX-License-Identifier: BSD-2-Clause
# Compiler flags and output folders that every part shares.
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The build tree has the shape of an installed prefix, so everything runs from it unchanged.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 -Wundef
	$<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes> $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>)
if(ANYVERBS_WERROR)
	add_compile_options(-Werror)
endif()
if(ANYVERBS_SANITIZE)
	# Reports need lines alone, and tracking variables through the checks is slow to compile.
	add_compile_options(-fsanitize=${ANYVERBS_SANITIZE} -fno-sanitize-recover=all
		-fno-omit-frame-pointer -g1)
	add_link_options(-fsanitize=${ANYVERBS_SANITIZE})
	# GCC warns that TSan ignores fences. Ours order memory for other processes, which it cannot see.
	add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

# For "util/..." and "kernel-headers/...".
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig)
if(NOT PKG_CONFIG_FOUND)
	message(FATAL_ERROR "pkg-config is missing. Install pkg-config (Debian) or pkgconf-pkg-config (Fedora).")
endif()

# Stops with the name of the package to install, unless pkg-config knows the module.
function(require_library module debian fedora)
	string(MAKE_C_IDENTIFIER "REQUIRED_${module}" prefix)
	pkg_check_modules(${prefix} QUIET ${module})
	if(NOT ${prefix}_FOUND)
		message(FATAL_ERROR "${module} is missing. Install ${debian} (Debian) or ${fedora} (Fedora).")
	endif()
endfunction()

require_library(libnl-3.0 libnl-3-dev libnl3-devel)
require_library(libnl-route-3.0 libnl-route-3-dev libnl3-devel)
if(ANYVERBS_TESTS)
	require_library(cmocka libcmocka-dev libcmocka-devel)
endif()

# Adds every folder below the current one that has a CMakeLists.txt.
function(add_each_subdirectory)
	file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
	foreach(list IN LISTS lists)
		get_filename_component(folder ${list} DIRECTORY)
		add_subdirectory(${folder})
	endforeach()
endfunction()
