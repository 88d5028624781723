#include <nlohmann/json.hpp>

#include "tests/command/program.hpp"
#include "tests/unit/server_xml.hpp"

namespace unjam::command_test {
namespace {

class CommandTopo : public testing::Test {
 protected:
  void SetUp() override {
    static const Outcome here = run("topo");
    ASSERT_EQ(here.status, 0);
    ASSERT_EQ(here.err, "");
    if (here.out.find("machine\n") == std::string::npos) GTEST_SKIP() << here.out;
  }

  static Outcome topo_of(const std::string& xml, const std::string& options = "") {
    return run("topo --xml " + server_xml::TemporaryFile(xml).path() + " " + options);
  }
};

TEST_F(CommandTopo, PrintsTheTreeTheLinksAndTheChoices) {
  const Outcome outcome = topo_of(server_xml::pcie_server());
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  for (const char* text :
       {"  socket 1\n    NUMA node 1  CPUs 2-3\n      host bridge 0000:20\n"
        "        NIC eno1  0000:28:00.0  PCIe 2 Gbit/s\n"
        "        PCIe switch 0000:21:00.0\n"
        "          GPU 1  0000:23:00.0  Model X  GPU-0001",
        "  1    far      -    far bridge    far switch    far bridge\n",
        "ring of ranks: 0 4 2 6 1 5 3 7\n", "rank 7: GPU 7, NIC ib0 mlx5_0, proxy on CPUs 0-1\n"}) {
    EXPECT_THAT(outcome.out, testing::HasSubstr(text));
  }
}

TEST_F(CommandTopo, PrintsJsonForTheListedGpus) {
  const Outcome outcome = topo_of(server_xml::nvswitch_server(),
                                  "--json --gpus 7,0000:13:00.0," + server_xml::uuid(7) + ",0");
  const nlohmann::json found = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(found.at("ring").dump(), "[0,2,1,3]");
  EXPECT_EQ(found.at("ranks").at(2).dump(), R"({"cpus":[2,3],"gpu":7,"nics":["ib3","mlx5_3"]})");
  EXPECT_EQ(found.at("gpus").at(0).at("nvlink_mbytes").at(7).dump(), "450000");
  EXPECT_EQ(found.at("nics").size(), 4);
}

TEST_F(CommandTopo, JoinsWhatHwlocAndNvmlFind) {
  const server_xml::TemporaryFile file(server_xml::pcie_server());
  const Outcome outcome = Program({"HWLOC_XMLFILE=" + file.path(),
                                   std::string("LD_LIBRARY_PATH=") + UNJAM_MOCK_NVML_FOLDER,
                                   "MOCK_NVML=pairs", UNJAM_COMMAND_PATH, "topo"})
                              .wait();
  EXPECT_THAT(outcome.out, testing::HasSubstr("          GPU 3  0000:43:00.0  Mock 3"));
  EXPECT_THAT(outcome.out, testing::HasSubstr("  3  nv100 bridge    far      -\n"));
  EXPECT_THAT(outcome.out, testing::HasSubstr("ring of ranks: 0 3 1 2\n"));
}

TEST_F(CommandTopo, SaysWhenThereIsNoGpu) {
  const std::string xml = server_xml::server({""});
  EXPECT_THAT(topo_of(xml).out, testing::HasSubstr("No GPU was found"));
  EXPECT_EQ(nlohmann::json::parse(topo_of(xml, "--json").out).at("ring").dump(), "[]");
}

TEST_F(CommandTopo, KeepsNamesAsText) {
  const std::string xml = server_xml::server(
      {server_xml::host_bridge(0, {server_xml::gpu(0, 1, "a\x1b[2J&#10;&quot;\\'{}é")})});
  const std::string shown = R"(a?[2J?"\'{}é)";
  EXPECT_THAT(topo_of(xml).out, testing::HasSubstr(shown));
  const nlohmann::json found = nlohmann::json::parse(topo_of(xml, "--json").out);
  EXPECT_EQ(found.at("gpus").at(0).at("name").get<std::string>(), shown);
}

TEST_F(CommandTopo, PrintsOnlyItsOwnLineForABadFile) {
  // hwloc would print a complaint of its own about this one.
  const Outcome outcome = topo_of("<topology version=\"2.0\">" +
                                  server_xml::on_cpus("Machine", 0, 1, 1, "") + "</topology>");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, testing::MatchesRegex("unjam: cannot use the topology file [^\n]*\n"));
}

TEST_F(CommandTopo, RefusesGpusThatItDidNotFind) {
  for (const std::string list : {"8", "-1", "0,", "0,,1", "0000:18:00.0"}) {
    const Outcome outcome = topo_of(server_xml::pcie_server(), "--gpus=" + list);
    EXPECT_EQ(outcome.status, 2) << list;
    EXPECT_THAT(outcome.err, testing::HasSubstr("one of the 8 GPUs found"));
  }
}

}  // namespace
}  // namespace unjam::command_test
