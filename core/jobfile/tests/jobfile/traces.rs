//! Other clusters' histories.

use orch_jobfile::{TraceJob, read_trace, read_trace_hosts};

fn described(job: &TraceJob) -> String {
    let spec = job.spec();
    let group = spec.groups.values().next().unwrap();
    let (load, waited) = (group.load(), job.waited.map_or("?".into(), |it| it.to_string()));
    format!(
        "at {} waited {waited} ran {} of {:?}: {}/{} x {}m {}MiB {}gpu in {}",
        job.submitted.0 / 1000,
        job.ran,
        group.time_limit_ms.map(|it| it.0 / 1000),
        spec.gang_size(),
        group.count,
        load.resources.cpu_millis,
        load.resources.memory_bytes >> 20,
        load.gpu_millis(),
        spec.scheduling.queue,
    )
}

#[track_caller]
fn jobs(text: &str, queue_column: Option<&str>) -> (Vec<String>, String) {
    let trace = read_trace(text.as_bytes(), queue_column).unwrap();
    (trace.jobs.iter().map(described).collect(), trace.assumptions().collect())
}

#[test]
fn the_standard_workload_format_gives_gangs_of_single_cores() {
    let text = "; MaxProcs: 8\n\
        1 0 5 60 4 -1 -1 4 120 2048 1 7 1 -1 2 -1 -1 -1\n\
        2 9 -1 30.5 -1 -1 -1 1 -1 -1 1 8 1 -1 2 -1 -1 -1\n\
        3 9 0 -1 2 -1 -1 2 10 -1 5 8 1 -1 2 -1 -1 -1\n\
        4 9 0 90 2048 -1 -1 2048 60 -1 0 -1 1 -1 2 -1 -1 -1\n\
        4 9 0 45 2048 -1 -1 2048 60 -1 2 -1 1 -1 2 -1 -1 -1\n";
    let (jobs, assumed) = jobs(text, Some("user"));
    let expected = [
        "at 0 waited 5s ran 1m of Some(120): 4/4 x 1000m 2MiB 0gpu in user-7",
        "at 9 waited ? ran 30s500ms of Some(30): 0/1 x 1000m 1MiB 0gpu in user-8",
        "at 9 waited 0s ran 1m30s of Some(90): 1024/1024 x 2000m 1MiB 0gpu in default",
    ];
    assert_eq!(jobs, expected);
    assert_eq!(assumed.matches("(1).").count(), 5, "{assumed}");
}

#[test]
fn sacct_is_read_as_it_prints() {
    let text = "JobID|Submit|Start|Elapsed|Timelimit|NCPUS|NNodes|ReqMem|AllocTRES|Partition\n\
        7|1970-01-01T00:01:00|1970-01-01T00:03:00|1-01:00:00|2-00:00:00|16|2|8G|cpu=16,gres/gpu=4|big\n\
        7.batch|1970-01-01T00:03:00|1970-01-01T00:03:00|1-01:00:00||8|1|||\n\
        8|1970-01-01T00:02:00|None|00:00:00|30:00|1|1|1G||big\n\
        9|1970-01-01T00:02:00|1970-01-01T00:02:00|00:10|UNLIMITED|2|1|500Mc|cpu=2|small\n";
    let expected = [
        "at 60 waited 2m ran 1d1h of Some(172800): 2/2 x 8000m 4096MiB 2000gpu in big",
        "at 120 waited 0s ran 10s of None: 0/1 x 2000m 1000MiB 0gpu in small",
    ];
    assert_eq!(jobs(text, Some("partition")).0, expected);
}

#[test]
fn a_csv_reads_alike_however_it_is_saved_and_its_columns_are_called() {
    let expected = ["at 10 waited 5s ran 1m30s of None: 0/1 x 500m 2048MiB 250gpu in default"];
    for text in [
        "submit,wait,run_time,cpu,memory,gpu\n10,5,1m30s,0.5,2GiB,0.25\n",
        "\u{feff}Last week\r\n\r\nSubmit;Wait;Run time;Cores;Memory (GiB);GPUs\r\n10;5;90;0.5;2;0.25\r\n;;;\r\n",
        "cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\n\
         500,2048,1,250,T4|V100,10,105,15\n500,2048,1,250,,10,105,",
    ] {
        assert_eq!(jobs(text, None).0, expected, "{text}");
    }
    assert!(jobs("submit,run_time,cpu,memroy\n0,1,1,1GiB", None).1.contains("`memroy`"));
}

#[test]
fn a_bad_trace_is_refused_with_its_line_and_cause() {
    for (text, problem) in [
        ("", "neither in the Standard Workload Format nor a CSV"),
        ("submit,cpu\n0,1", "needs a `run_time`"),
        ("submit,run_time\n", "no job that ran"),
        ("submit,duration,elapsed\n0,1,1", "mean the same"),
        ("submit,run_time\n0,1\n\n1,soon", "line 4: in the column `run_time`, `soon` is not"),
        ("submit,run_time\n01/02/2026,1", "is not seconds, or a time"),
        ("submit,run_time\n1800000000000,1", "too large for a time"),
        ("submit,start,end\n0,9,5", "ends before it starts"),
        ("submit,run_time,memory\n0,1,512", "needs a unit"),
        ("submit,run_time,gpu\n0,1,1.5", "cannot span GPUs"),
        ("submit,run_time,count\n0,1,99999999999", "at most"),
        ("submit,run_time\n0,1,5", "beyond the header"),
        ("submit,run_time,note\n0,1,\"a\n1,1,b\n", "line 2: a quotation mark is not closed"),
        ("1 0 0 5 1 -1 -1", "line 1: it has 7 fields"),
    ] {
        let told = read_trace(text.as_bytes(), None).unwrap_err();
        assert!(told.contains(problem), "{text}: {told}");
    }
}

#[test]
fn hosts_are_counted_named_and_labelled() {
    let text = "name,count,cpu,memory,gpu,model,rack\nbig,2,8,16GiB,4,A100,r1\nlone,,0.5,,,,\nTotal,3,8.5\n";
    let hosts = read_trace_hosts(text.as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(hosts.iter().map(|it| it.0.as_str())), ["big-1", "big-2", "lone"]);
    let big = &hosts[1].1;
    assert_eq!((big.capacity.memory_bytes, big.size().gpu_millis()), (16 << 30, 4000));
    assert_eq!([&big.labels["gpu.model"], &big.labels["rack"]], ["A100", "r1"]);
    for (text, problem) in [
        ("name,cpu\na,1\na,2", "comes twice"),
        ("count,cpu\n1e9,1", "at most"),
        ("cpu,RealMemory\n1,64000", "the hosts' memory?"),
    ] {
        assert!(read_trace_hosts(text.as_bytes()).unwrap_err().contains(problem), "{text}");
    }
}
