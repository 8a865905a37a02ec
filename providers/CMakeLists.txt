# SPDX-License-Identifier: BSD-2-Clause
add_each_subdirectory()
