// SPDX-License-Identifier: BSD-2-Clause
/* The view through the C++ library. */
#include <cassert>
#include <filesystem>
#include <fstream>
#include <string>

namespace fs = std::filesystem;

int main()
{
	const fs::path device = fs::directory_iterator("/sys/class/infiniband")->path();
	std::string word;
	int states = 0;

	assert(device.filename() == "soft0" && fs::is_symlink(device) && fs::is_directory(device));
	assert(fs::canonical(device / "../..") == "/sys/devices/virtual/anyverbs/soft0");
	assert(fs::equivalent(device / "device", device / "../.."));
	assert(fs::read_symlink(device / "device") == "../../../soft0");
	for (const auto &entry : fs::recursive_directory_iterator(device))
		states += entry.is_regular_file() && entry.path().filename() == "state";
	assert(states == 1);
	fs::current_path(device);
	std::ifstream("ports/1/link_layer") >> word;
	assert(word == "Ethernet" && fs::current_path() == fs::canonical(device));
}
