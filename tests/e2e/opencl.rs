//! Kernels on PoCL, and nodes whose OpenCL is missing or broken.

use std::fs;

use serde_json::{Value, json};

use crate::equipment::{lack, start_node};
use crate::support::{Desk, Ended, each, skip};

const POCL: &str = "/etc/OpenCL/vendors/pocl.icd";

const EITHER: &str = "
    Text : 'echo HAL > Text';
    Next = Text : r = (opencl.'shift.cl' linux.'tr A-Y B-Z < a > r') a with size = 4, global = 4;
    () = Next : home.'save out';";
const SHIFT: &str = "kernel void shift(global const uchar *a, global uchar *r) {
    size_t i = get_global_id(0);
    r[i] = a[i] == '\\n' ? a[i] : a[i] + 1;
}";

/// A desk with PoCL as the only driver in its folder `vendors`.
fn with_pocl(program: &str, kernels: &str) -> Option<Desk> {
    let Ok(driver) = fs::read(POCL) else {
        skip("PoCL is not installed");
        return None;
    };
    let desk = Desk::with(program);
    desk.write("vendors/pocl.icd", driver);
    desk.write("k.cl", kernels);
    Some(desk)
}

fn run(desk: &Desk, options: &str) -> Ended {
    desk.shell(&format!("OCL_ICD_VENDORS=$HERE/vendors ride run main.ride {options}"))
}

/// Builds a library from C text.
fn library(desk: &Desk, name: &str, text: &str) {
    desk.write("mock.c", format!("#include <signal.h>\n#include <unistd.h>\n{text}"));
    desk.shell(&format!("cc -shared -fPIC -o {name} mock.c")).exits(0);
}

/// Adds a driver that does this when the loader first calls it.
fn mock_driver(desk: &Desk, name: &str, statement: &str) {
    let text = format!("void *clGetExtensionFunctionAddress(const char *name) {{ {statement}; return 0; }}");
    library(desk, &format!("{name}.so"), &text);
    desk.write(&format!("vendors/{name}.icd"), format!("{}\n", desk.path(&format!("{name}.so")).display()));
}

#[test]
fn without_a_sound_driver_a_node_says_why_and_the_other_code_runs() {
    let cases = [
        ("library", "libOpenCL.so.1, is not installed or cannot be loaded"),
        ("driver", "no OpenCL driver offers a platform"),
        ("sleep(600)", "broken.so hung when probed, and was ended after 10 s"),
        ("raise(SIGKILL)", "broken.so crashed when probed (killed by SIGKILL)"),
        ("*(volatile int *)0 = 0", "broken.so crashed when probed (killed by SIGSEGV)"),
        ("_exit(0)", "broken.so ended the process that probed it"),
    ];
    each(cases, |(fault, why)| {
        let Some(desk) = with_pocl(EITHER, "") else { return };
        fs::remove_file(desk.path("vendors/pocl.icd")).unwrap();
        desk.write("shift.cl", SHIFT);
        match fault {
            "library" => desk.write("lib/libOpenCL.so.1", "no library"),
            "driver" => {}
            statement => mock_driver(&desk, "broken", statement),
        }
        let prefix = "LD_LIBRARY_PATH=$HERE/lib OCL_ICD_VENDORS=$HERE/vendors";
        let (node, member) = start_node(&desk, prefix, "");
        assert!(lack(&member, "opencl").unwrap().contains(why), "{member}");
        assert!(node.stderr().contains(why));
        desk.ride("nodes --dir node").exits(0).prints(why);
        desk.ride("submit main.ride --dir node").exits(0);
        assert_eq!(desk.read("out"), "IBM\n");
        desk.shell(&format!("rm out; {prefix} ride run main.ride")).exits(0).says(why);
        assert_eq!(desk.read("out"), "IBM\n");
    });
}

#[test]
fn a_sound_driver_serves_beside_broken_ones_and_counts_once() {
    let program = "Text : 'echo HAL > Text'; () = Next : home.'save out';
                   Next = Text : r = opencl.'k.cl' a with size = 4, global = 4;";
    let Some(desk) = with_pocl(program, SHIFT) else { return };
    mock_driver(&desk, "hangs", "sleep(600)");
    mock_driver(&desk, "crashes", "*(volatile int *)0 = 0");
    desk.shell(
        "cp vendors/pocl.icd vendors/again.icd
         ls /usr/lib/*/$(basename $(cat vendors/pocl.icd)) > vendors/by-path.icd",
    )
    .exits(0);
    let (_node, member) = start_node(&desk, "OCL_ICD_VENDORS=$HERE/vendors", "");
    let devices = member["devices"].as_array().unwrap();
    assert_eq!(devices.iter().filter(|device| device["executors"][0] == "opencl").count(), 1, "{member}");
    let why = lack(&member, "some devices").unwrap();
    assert!(why.contains("hangs.so hung") && why.contains("crashes.so crashed"), "{why}");
    desk.ride("submit main.ride --dir node").exits(0);
    assert_eq!(desk.read("out"), "IBM\n");
}

#[test]
fn arguments_bind_by_name_and_are_converted() {
    let program = "
        param RATE = '0.25';
        param BIG = 5000000000;
        use 'my lib/twice.h' 'more';
        Count : system.'calc 7';
        Empty : 'touch Empty';
        R.i S.i = Count Empty : r s = opencl.'k.cl' count empty for i in -1 + 2..2
            with size = (8 * 6, 3), global = (3, 2), flags = '-DOFFSET=100';
        Other : r = opencl.'k.cl:other' with size = 1, global = 2, flags = '-DOFFSET=0';
        All = R.1 S.1 Other : 'echo $(od -An -td8 R) $(od -An -tu1 S Other) > All';
        () = All : home.'save out';";
    let kernels = "\u{feff}#include \"twice.h\"\r
        #include \"real.h\"\r
        kernel __attribute__((reqd_work_group_size(2, 1, 1))) void other(global uchar *r) { r[0] = get_local_size(0); }
        kernel void k(real RATE, global uchar *s, short i, ulong BIG, tiny count, constant char *empty, global long *r) {
            long values[] = { RATE * 100, TWICE(i), BIG, count, OFFSET, get_global_size(1) };
            size_t n = get_global_id(1) * 3 + get_global_id(0);
            r[n] = values[n];
            s[1] = 9;
        }";
    let Some(desk) = with_pocl(program, kernels) else { return };
    desk.write("my lib/twice.h", "#define TWICE(x) (2 * (x))\n");
    desk.write("more/real.h", "typedef float real;\ntypedef uchar tiny;\n");
    run(&desk, "--dir 'a b'").exits(0);
    assert_eq!(desk.read("out"), "25 2 5000000000 7 100 2 0 9 0 2\n");
    desk.write("my lib/twice.h", "#define TWICE(x) (x)\n");
    run(&desk, "").exits(0);
    assert_eq!(desk.read("out"), "25 1 5000000000 7 100 2 0 9 0 2\n");
}

#[test]
fn a_kernel_cannot_change_a_block_for_later_readers_and_results_start_zeroed() {
    let program = "
        param N = 5000000;
        Loaded : 'head -c $N /dev/zero | tr \\\\0 a > Loaded';
        Made.0 = Loaded : r = opencl.'k.cl' a with size = N, global = N;
        Made.(i+1) = Loaded Made.i : r = opencl.'k.cl' a unused for i in 0..2 with size = N, global = N;
        Later.j = Made.0 : r = opencl.'k.cl' a for j in 0..3 with size = N + 2, global = N;
        All = Loaded Made.2 Later.* : 'cat Loaded Made Later/* | tr \\\\0 0 | tr -s abc > All';
        () = All : home.'save out';";
    let kernels = "kernel void k(global const uchar *a, global uchar *r) {
        size_t i = get_global_id(0);
        r[i] += a[i] + 1;
        ((global uchar *)a)[i] = 'x';
    }";
    let Some(desk) = with_pocl(program, kernels) else { return };
    run(&desk, "--slots 1").exits(0);
    assert_eq!(desk.read("out"), "abc00c00c00");
}

/// Only a worker that is asked directly can be denied its inputs' files.
#[test]
fn blocks_that_a_kernel_has_read_or_made_stay_on_the_device_while_there_is_room() {
    const SIZE: usize = 5000;
    let Some(desk) = with_pocl("", SHIFT) else { return };
    desk.write("first", [b'a'; SIZE]);
    let code = json!({
        "text": "k.cl", "folder": desk.path(""), "file": "k.cl", "params": {}, "variables": [], "inputs": ["a"],
        "results": [{ "local": "r", "scatter": false, "optional": false }],
    });
    let request = |(path, letter): (&str, u8)| {
        let digest = blake3::hash(&[letter; SIZE]).to_string();
        let input = json!({ "path": path, "folder": false, "size": SIZE, "digest": digest });
        let closure = json!({ "variables": [], "inputs": [input], "size": [SIZE], "global": [SIZE] });
        format!("{}\n", json!({ "code": code, "closures": [closure] }))
    };
    let inputs = [("first", b'a'), ("gone", b'a'), ("gone", b'b'), ("gone", b'c'), ("gone", b'a')];
    desk.write("requests", inputs.map(request).concat());
    let ride = "OCL_ICD_VENDORS=$HERE/vendors ride";
    let listing: Value = desk.shell(&format!("{ride} --ride-opencl-probe")).exits(0).json();
    desk.write("assignment", json!({ "device": listing["devices"][0], "cache_bytes": 3 * SIZE }).to_string());
    let answers =
        desk.shell(&format!(r#"{ride} --ride-opencl-worker "$(cat assignment)" < requests"#)).exits(0).stdout;
    let failed: Vec<_> = answers.lines().skip(1).map(|line| line.contains("cannot read the input")).collect();
    assert_eq!(failed, [false, false, false, false, true], "{answers}");
    assert_eq!(desk.read("result-0"), "d".repeat(SIZE));
}

#[test]
fn each_mistake_around_a_kernel_is_named() {
    let kernels = "kernel void copy(global const char *a, global char *r) { r[get_global_id(0)] = 1; }
                   kernel void small(global char *r, uchar n) { r[0] = n; }
                   kernel void scratch(global char *r, local int *t) {}
                   kernel void pair(global char *r, int2 n) {}";
    let cases = [
        (
            "= A : r = opencl.'k.cl' a with size = 1, global = 1",
            "has the kernels copy, small, scratch, pair; name one",
        ),
        ("= A : r = opencl.'k.cl:cpoy' a with size = 1, global = 1", "k.cl has no kernel `cpoy`"),
        (
            "= A : r = opencl.'k.cl:copy' b with size = 1, global = 1",
            "an argument `a`, and no local, variable or param",
        ),
        ("= A : r = opencl.'k.cl:copy' a with size = 4, global = 8", "wrote past the 4 bytes of `r`"),
        (
            "= A : r = opencl.'k.cl:copy' a with size = 1000000000000000, global = 1",
            "`r` is too large for the device",
        ),
        ("= F : r = opencl.'k.cl:copy' a with size = 1, global = 1", "`a` is a folder"),
        (
            ": r = opencl.'k.cl:small' for n in 256 with size = 1, global = 1",
            "`uchar n` is given `256`, which does not fit",
        ),
        (": r = opencl.'k.cl:small' for n in '1.5' with size = 1, global = 1", "which is not an integer"),
        (": r = opencl.'k.cl:scratch' with size = 1, global = 1", "`t` is in local memory"),
        (": r = opencl.'k.cl:pair' for n in 1 with size = 1, global = 1", "has the type int2"),
    ];
    let Some(desk) = with_pocl("", kernels) else { return };
    let (_node, _) = start_node(&desk, "OCL_ICD_VENDORS=$HERE/vendors", "");
    let submit = |rule| {
        desk.write(
            "main.ride",
            format!("A : 'touch A'; F : 'mkdir F'; G.i : 'touch G' for i in 0..2; R {rule};"),
        );
        desk.ride("submit main.ride --dir node")
    };
    for (rule, why) in cases {
        submit(rule).exits(1).says(why);
    }
    // These the compiler may already refuse.
    for (rule, why) in [
        ("= A : r = opencl.'k.cl:copy' a with global = 1", "size"),
        ("= A : r = opencl.'k.cl:copy' a with size = 1", "global"),
        ("= G.* : r = opencl.'k.cl:copy' a with size = 1, global = 1", "gather"),
    ] {
        assert_ne!(submit(rule).says(why).code, Some(0));
    }
}

#[test]
fn a_build_error_is_shown_once_with_its_place() {
    let program = "R.i : r = opencl.'k.cl' for i in 0..20 with size = 1, global = 1;";
    let Some(desk) = with_pocl(program, "kernel void k(global char *r) {\n    r[0] = missing;\n}") else {
        return;
    };
    let ended = run(&desk, "--nodes 2").exits(1).says("k.cl does not compile").says("k.cl:2:");
    assert!(!ended.stderr.contains("\\n"), "{}", ended.stderr);
    assert_eq!(ended.stderr.matches("undeclared identifier 'missing'").count(), 1, "{}", ended.stderr);
}

#[test]
fn a_kernel_that_crashes_fails_only_its_closure_and_each_has_its_own_log() {
    let program = "R.i : r = opencl.'k.cl' for i in 0..40 with size = 1, global = 1;";
    let kernels =
        r#"kernel void k(global char *r, long i) { printf("at %ld\n", i); r[i == 25 ? 1L << 62 : 0] = 1; }"#;
    let Some(desk) = with_pocl(program, kernels) else { return };
    let job = run(&desk, "--slots 1 --json").exits(1).says("R.25").says("SIGSEGV").json();
    assert_eq!([&job["closures"]["ran"], &job["closures"]["failed"]], [39, 1]);
    assert_eq!(desk.ride("logs 1 R.30").exits(0).stdout, "at 30\n");
}

#[test]
fn pocl_keeps_to_the_core_of_its_closure() {
    let program = "R : r = opencl.'k.cl' with size = 1, global = 1, cores = 1;";
    // The kernel holds its worker still, for the test to look at.
    let kernels = "kernel void k(volatile global char *r) { while (!r[0]); }";
    let Some(desk) = with_pocl(program, kernels) else { return };
    let (_node, _) = start_node(&desk, "OCL_ICD_VENDORS=$HERE/vendors", "--slots 1");
    desk.ride("submit main.ride --dir node --detach").exits(0);
    let script = r#"for _ in $(seq 1000); do
            for pid in $(pgrep -f 'ride-opencl-[w]orker'); do
                grep -qz "^HERE=$HERE$" /proc/$pid/environ && grep -q 'k\.so' /proc/$pid/maps || continue
                cat /proc/$pid/task/*/status | grep Cpus_allowed_list | cut -f2; exit
            done; sleep 0.1
        done; exit 1"#;
    let threads = desk.shell(script).exits(0).stdout;
    desk.ride("cancel 1 --dir node").exits(0);
    let cpus: Vec<_> = threads.lines().collect();
    assert!(
        cpus.len() <= 2 && cpus.iter().all(|cpu| cpu.parse::<u32>().is_ok() && *cpu == cpus[0]),
        "{cpus:?}"
    );
}
