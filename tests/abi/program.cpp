/* SPDX-License-Identifier: BSD-2-Clause */
/* Reaches a function of each header from C++, and checks those that need no device. */
#include <cassert>
#include <string>

#include <infiniband/ib.h>
#include <infiniband/provider_uverbs.h>

int main()
{
	ib_addr address = {};

	assert(!ibv_alloc_pd(nullptr) && errno == EINVAL);
	assert(std::string(anyverbs_last_error()) == "ibv_alloc_pd: context is NULL");
	assert(ibv_destroy_cq(nullptr) == EINVAL && ibv_destroy_qp(nullptr) == EINVAL);
	assert(!ibv_qp_to_qp_ex(nullptr) && !ibv_create_comp_cntr(nullptr, nullptr));
	assert(anyverbs_check_limit("one", 1, 0) == -EINVAL);

	assert(std::string(ibv_wc_status_str(IBV_WC_REM_ACCESS_ERR)) == "remote access error");
	assert(std::string(ibv_node_type_str(IBV_NODE_UNKNOWN)) == "unknown");
	assert(std::string(ibv_wr_opcode_str(static_cast<ibv_wr_opcode>(13))) == "unknown");
	assert(std::string(anyverbs_flag_names(ANYVERBS_NAMES_ACCESS, 0x8001).text) ==
	       "IBV_ACCESS_LOCAL_WRITE | 0x8000");
	assert(ibv_rate_to_mbps(IBV_RATE_100_GBPS) == 103125 &&
	       ibv_rate_to_mult(IBV_RATE_MAX) == -1);
	assert(mult_to_ibv_rate(4) == IBV_RATE_10_GBPS && mult_to_ibv_rate(-1) == IBV_RATE_MAX);
	assert(mbps_to_ibv_rate(2500) == IBV_RATE_2_5_GBPS);

	assert(ibv_inc_rkey(0x1234ff) == 0x123400);
	assert(ibv_flow_label_to_udp_sport(0xfc001) == 0xc03e);
	assert(ibv_is_qpt_supported(1 << IBV_QPT_UD, IBV_QPT_UD) &&
	       !ibv_is_qpt_supported(~0U, IBV_QPT_DRIVER));
	assert(ib_addr_any(&address));
	ib_addr_set(&address, 0, 0, 0, htobe32(1));
	assert(ib_addr_loopback(&address) && !ib_addr_any(&address));
}
