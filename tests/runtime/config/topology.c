/* Tests reading edge lists as people write them, and what `hearsay check` reports or refuses for
 * graphs and schedules. */
#include "runtime/config/topology.h"
#include "tests/support/process.h"
#include "tests/support/resumable_model.h"

SUITE(topology, QUICK, .init = enter_scratch);

/* Returns the arcs as text, or the error message. */
static const char *read_as(const char *text, bool is_directed)
{
    write_file("e", text);
    hs_edge_list list = {0};
    const char *result = hs_edge_list_read(&list, "e", 4, (hs_edge_format){is_directed}) < 0
                             ? hearsay_last_error()
                             : "";
    for (size_t i = 0; result != hearsay_last_error() && i < list.count; i++)
        result = format("%s%d>%d ", result, list.arcs[i].from, list.arcs[i].to);
    hs_edge_list_free(&list);
    return result;
}

static const char *read_edges(const char *text)
{
    return read_as(text, false);
}

Test(topology, untidy_edge_lists_read_as_the_clean_one)
{
    const char *variants[] = {
        "0 1\n1 2\n2 -> 3\n",
        "\xef\xbb\xbf"
        "0\t1\r\n1  2\r\n\r\n2->3",
        "0.000000000000000000e+00 1.000000000000000000e+00\n1.0,2E+00\n2 -> 3\n",
        "0,1\r1, 2,\r,,\r2 → 3\r",
        "0;1\n\"1\";\"2\"\n; a note\n2 -> 3 ; so is this\n",
        "# a path\n  1 0 {}\n0 1\n2-1 # again\n1 -- 2\n(1, 2)\n1 <-> 2\n3 3\n02 -> 003\n",
        "0 -> 1\n1 -> 0\n1\xc2\xa0"
        "2\n2 -> 3\n",
    };
    for (size_t i = 0; i < HS_COUNT(variants); i++)
        cr_expect_str_eq(read_edges(variants[i]), "0>1 1>0 1>2 2>1 2>3 ", "%s gave %s", variants[i],
                         read_edges(variants[i]));
}

/* What NetworkX 3.6 and pandas 3.1 write for the edges 0 to 1, 0 to 3 and 1 to 2. */
#define ADJACENCY "#make.py\n# GMT Mon Jan  5 10:00:00 2026\n# \n"
Test(topology, the_files_of_networkx_and_pandas_are_read)
{
    const char *files[] = {
        "0 1 {}\n0 3 {}\n1 2 {}\n",
        "0,1,{}\n0,3,{}\n1,2,{}\n",
        "0;1;{}\n0;3;{}\n1;2;{}\n",
        (ADJACENCY "0 1 3\n1 2\n2\n3\n"),
        (ADJACENCY "0; 1; 3\n1; 2 ; 1 neighbour\n2\n3\n"),
        (ADJACENCY "0,1,3\n1,2\n2\n3\n"),
        "source,target\n0,1\n0,3\n1,2\n",
        ",source,target\n0,0,1\n1,0,3\n2,1,2\n",
        ";source;target\n0;0;1\n1;0;3\n2;1;2\n",
        "\tsource\ttarget\n0\t0\t1\n1\t0\t3\n2\t1\t2\n",
        "\"\",\"Source\",\"Target\"\n\"0\",\"0\",\"1\"\n\"1\",\"0\",\"3\"\n\"2\",\"1\",\"2\"\n",
        ",0,1\n0,0,1\n1,0,3\n2,1,2\n",
        ", source, target\n0, 0, 1\n1, 0, 3\n2, 1, 2\n",
        ";from;to\n0;1\n0;3\n1;2\n",
        ";from to\n0 1\n0 3\n1 2\n",
    };
    for (size_t i = 0; i < HS_COUNT(files); i++) {
        cr_expect_str_eq(read_edges(files[i]), "0>1 0>3 1>0 1>2 2>1 3>0 ", "%s", files[i]);
        cr_expect_str_eq(read_as(files[i], true), "0>1 0>3 1>2 ", "%s", files[i]);
    }
    const char *refused[] = {"0 1 2.0",
                             "0,1,{'weight': 2}",
                             "0;1;{'weight': 2}",
                             "source,target,weight\n0,1,2",
                             "; from to\n0 1 2",
                             ",source,target\n1,2,",
                             "#N/A,3"};
    for (size_t i = 0; i < HS_COUNT(refused); i++)
        expect_text(read_edges(refused[i]), "no weight or other column");
    expect_text(read_edges(ADJACENCY "0 1\n1 {}\n"), "e:5: expected a rank and its neighbours");
}

Test(topology, an_error_in_an_edge_list_names_its_line)
{
    const char *wrong[] = {"3",     "1 2 3",  "1 2 0.5", "source,target", "-1 2",
                           "1.5 2", "1 <- 2", "1;2;3",   "1 ->",          "1 2 {'weight': 3}"};
    for (size_t i = 0; i < HS_COUNT(wrong); i++)
        expect_text(read_edges(format("0 1\r\n%s\n", wrong[i])), "e:2: expected two ranks");
    expect_text(read_edges("1 4"), "e:1: there is no rank 4, since this run's ranks are 0 to 3");
    expect_text(read_edges("99999999999999999999 1"), "e:1: there is no rank 1e+20");
    expect_text(read_edges(format("%02000d", 1)), "e:1: this is too long");
}

static const char *check(int ranks, const char *settings, bool is_valid)
{
    process p = shell(HEARSAY " check /dev/null -n %d algorithm.name=%s", ranks, settings);
    cr_expect_eq(p.status, !is_valid, "%s: %s", settings, p.output);
    return p.output;
}

Test(topology, a_comment_that_looks_like_a_weight_draws_a_warning)
{
    const char *weights[] = {"; 5", ";-0,5", ";\"5\"", "; .5; red", "; {'weight': 2}"};
    for (size_t i = 0; i < HS_COUNT(weights); i++) {
        write_file("e", format("0;1\n1;2%s\n", weights[i]));
        expect_text(check(3, "gossip topology.file=e", true), "e:2: what follows the edge");
    }
    write_file("e", "0;1; 2 racks\n1;2; {}\n0;2;\n; 5\n");
    cr_expect_null(strstr(check(3, "gossip topology.file=e", true), "what follows"));
}

Test(topology, a_list_that_may_be_directed_draws_a_warning_until_its_kind_is_set)
{
    write_file("digraph", "0 1 {}\n1 2 {}\n2 0 {}\n");
    write_file("graph", "0 1 {}\n0 2 {}\n1 2 {}\n");
    write_file("typed", "0 1\n1 2\n2 0\n");
    write_file("lopsided", "0 1\n1 0\n1 2\n");
    write_file("symmetric", "0 1\n1 0\n1 2\n2 1\n");
    const char *suspect[] = {"gossip topology.file=digraph", "push_sum topology.file=typed",
                             "gossip topology.file=lopsided"};
    for (size_t i = 0; i < HS_COUNT(suspect); i++)
        expect_text(check(3, suspect[i], true), "set topology.directed to yes or no");
    const char *clear[][2] = {
        {"push_sum topology.file=graph", ": undirected"},
        {"gossip topology.file=typed", ": undirected"},
        {"push_sum topology.file=symmetric", ": undirected"},
        {"push_sum topology.file=digraph topology.directed=no", ": undirected"},
        {"push_sum topology.file=digraph topology.directed=yes", ": directed"}};
    for (size_t i = 0; i < HS_COUNT(clear); i++) {
        const char *output = check(3, clear[i][0], true);
        expect_text(output, clear[i][1]);
        cr_expect_null(strstr(output, "warning"), "%s", output);
    }
}

Test(topology, hearsay_check_refuses_unusable_graphs_and_schedules_with_the_reason)
{
    write_file("split", "0 1\n2 3\n");
    write_file("sink", "0 1\n1 2\n2 -> 3\n");
    write_file("cycle", "0 1\n1 2\n2 -> 3\n3 -> 0\n");
    const char *cases[][2] = {
        {"gossip topology.file=split", "disconnected: no path leads from rank 0 to rank 2"},
        {"push_sum topology.file=sink", "disconnected: no path leads from rank 3 to rank 0"},
        {"gossip topology.graph=random_regular topology.degree=1", "disconnected"},
        {"gossip topology.graph=file", "topology.file does not name an edge list"},
        {"gossip topology.file=missing", "cannot read the edge list missing: No such file"},
        {"gossip topology.file=.", "Is a directory"},
        {"gossip topology.file=/dev/zero", "save it as UTF-8"},
        {"gossip topology.file=cycle", "is directed: the ranks' mean drifts; push_sum takes any"},
        {"choco topology.graph=random_matching algorithm.form=estimates",
         "each round: its sum of the neighbours'"},
        {"choco topology.budget=0.5 algorithm.form=estimates",
         "topology.budget is 0.5, but choco needs a graph that repeats"},
        {"choco topology.file=cycle", "this one is directed: the ranks' mean drifts"},
        {"exact_diffusion topology.graph=one_peer_exponential", "and the run diverges"},
        {"exact_diffusion topology.file=cycle", "is directed: its correction grows"},
        {"push_sum topology.file=cycle topology.budget=0.5", "a budget needs a fixed undirected"},
        {"gossip topology.graph=random_matching topology.budget=1", "this one changes"},
        {"noloco algorithm.momentum=0.9", "momentum is 0.9, but in random pairs the ranks drift"},
        {"diloco algorithm.period=3 algorithm.fragments=4", "each needs a step of its own"},
        {"diloco algorithm.period=9 algorithm.fragments=4 algorithm.overlap=3", "are 2 apart"},
        {"bmuf algorithm.period=9 algorithm.overlap=3 algorithm.schedule=50:2",
         "shortest period is 2"},
        {"bmuf algorithm.schedule=8", "such as 1000:8, 5000:32"},
        {"bmuf algorithm.schedule=8:0", "whole numbers from 1 up"},
        {"bmuf algorithm.schedule=9:2,9:3", "its steps must rise"},
        {"bmuf algorithm.schedule=$(seq -s, -f %g:2 33)", "up to 32 pairs"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_text(check(4, cases[i][0], false), cases[i][1]);
    expect_text(check(7, "gossip topology.graph=random_regular topology.degree=3", false),
                "7 ranks need an even degree");
    expect_text(check(200, "gossip topology.graph=complete topology.budget=0.1", false),
                "at most 1024 ranks and 16384 edges");
}

Test(topology, hearsay_check_reports_the_degree_the_gap_the_bytes_and_the_memory)
{
    const char *cases[][2] = {
        {"gossip", "ring: undirected, degree 2, spectral gap 0.05075."},
        {"push_sum topology.graph=exponential", "directed, degree 4, spectral gap 0.4."},
        {"push_sum topology.graph=exponential", "sends 16 bytes a round"},
        {"push_sum", "holds 4 bytes of state"},
        {"gossip topology.budget=0.25", "are on with the odds 0.250 0.250."},
        {"gossip topology.budget=0.25", "sends 2 bytes a round"},
        {"async_gossip", "sends 8 bytes a round"},
        {"async_gossip topology.graph=star", "sends 64 bytes a round"},
        {"push_sum topology.file=drain", "rank 15 comes to a weight of "},
        {"diloco compression.method=sign",
         "sign may make the run diverge with a momentum above 0.5"},
        {"noloco topology.graph=ring", "topology.graph has no effect under noloco"},
        {"noloco", "random_matching: undirected and changing, degree 1"},
        {"gossip topology.degree=3", "topology.degree has no effect under ring"},
        {"diloco algorithm.period=10 algorithm.fragments=5", "1.5 bytes a round, which is 0.75 a"},
        {"diloco algorithm.average_state=v:3", "adds 7.5 bytes for each entry of that state"},
        {"diloco algorithm.period=8 algorithm.fragments=2 algorithm.overlap=4", "blend = 0.5\n"},
        {"diloco compression.method=sign",
         "12 bytes of state for each parameter, and 2 of messages"},
        {"diloco compression.method=topk compression.density=0.5", "more than with no compression"},
        {"bmuf 'algorithm.schedule=1e3 : 8 2000:32,'", "schedule = \"1000:8, 2000:32\"\n"},
    };
    expect_success(
        shell("for i in {1..15}; do echo $((i - 1)) '->' $i; echo $i '->' 0; done >drain"));
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_text(check(16, cases[i][0], true), cases[i][1]);
}

Test(topology, after_a_loss_a_listed_graph_gains_a_ring_only_if_disconnected)
{
    write_file("path", "0 1\n1 2\n2 3\n3 4\n");
    hs_config c;
    char *settings[] = {"algorithm.name=gossip", "topology.file=path"};
    cr_assert_eq(hs_config_load(&c, "/dev/null", 2, settings, 5), HEARSAY_OK);
    cr_assert_eq(hs_topology_build(&c.graph, &c, (int[]){1, 2, 3, 4}, 4), HEARSAY_OK);
    cr_expect_eq(c.graph.out.starts[4], 6);
    cr_assert_eq(hs_topology_build(&c.graph, &c, (int[]){0, 1, 3, 4}, 4), HEARSAY_OK);
    cr_expect_eq(c.graph.out.starts[4], 8);
    hs_config_free(&c);
}

RANK_PROGRAM(train_on_edges)
{
    train_resumable(format("algorithm.name=push_sum checkpoint.directory=c %s", argument), 6);
}

static const char *refusal(job j)
{
    start_job(&j);
    await_job(&j);
    return j.ranks[0].output;
}

Test(topology, ranks_and_checkpoints_compare_the_edges_and_the_schedule_and_not_the_path)
{
    write_file("0", "0 1\n1 2\n");
    write_file("1", "2 1\n0 1\n");
    write_file("2", "0 1\n0 2\n");
    write_file("pair", "0 1\n");
    job j = {"train_on_edges", 3};
    for (int rank = 0; rank < 3; rank++)
        start_rank(&j, rank, format("HEARSAY_SET=topology.file=%d", rank));
    await_job(&j);
    expect_text(j.ranks[1].output, "rank 2 has topology.file = edges of checksum ");
    run_job((job){"train_on_edges", 3, "topology.file=0"});
    run_job((job){"train_on_edges", 3, "topology.file=1"});
    expect_text(refusal((job){"train_on_edges", 3, "topology.file=2"}),
                "it has topology.file = edges");
    expect_text(refusal((job){"train_on_edges", 3, "topology.file=1 algorithm.schedule=4:2"}),
                "it has algorithm.schedule = unset, and this run has 4:2");
    run_job((job){"train_on_edges", 2, "topology.file=pair"});

    const char *fragile = "algorithm.name=late_gossip checkpoint.directory=d";
    run_job((job){"train_on_edges", 3, .argument = fragile});
    expect_text(
        refusal((job){"train_on_edges", 2, .argument = fragile}),
        "it is of 3 ranks, and late_gossip cannot go on with 2: the pull of a broken round");
}
