//! `python` code as users write it. `RIDE_PYTHON` chooses the interpreter.

use crate::support::{Desk, Ended, Process, skip};

/// Runs a program beside a `tasks.py`, and saves its block `Out`.
fn run(desk: &Desk, program: &str, tasks: &str) -> Ended {
    desk.write("main.ride", format!("{program}\n() = Out : home.'save out';"));
    desk.write("tasks.py", tasks);
    desk.ride("run main.ride")
}

#[track_caller]
fn gives(program: &str, tasks: &str, expected: &str) {
    let desk = Desk::new();
    run(&desk, program, tasks).exits(0);
    assert_eq!(desk.read("out"), expected);
}

#[test]
fn annotations_choose_the_decoding() {
    let program = "N : 'echo 7 > N'; Big : 'seq 30000 > Big'; Dir : 'mkdir Dir; echo in > Dir/f';
        P.i.s : 'echo $i > P' for i in 9..11, s in ('a', 'b');
        Out = N N N N N N Big Big Dir P.*.'a' P.9.* P.*.* P.*.* P.5.* : python.'tasks.py:f';";
    let body = "
import typing
from pathlib import Path
from typing import Dict, List, Optional
Count = int
def f(a, b: bytes, c: 'str', d: Optional[Count], e: float, f: Path, g: memoryview, h: 'Path', i: Path,
      j: List[int], k: 'dict[str, float]', l: Dict[typing.Any, 'int'], m, n: 'list[str] | None'):
    assert type(a) is memoryview and g.readonly
    return repr([bytes(a), b, c, d, e, f.read_text(), bytes(g[-6:]), h.stat().st_size == len(g),
                 (i / 'f').read_text(), j, k, l[10, 'b'], bytes(m[0]), n])";
    let expected = r"[b'7\n', b'7\n', '7\n', 7, 7.0, '7\n', b'30000\n', True, 'in\n', [9, 10], {'a': 9.0, 'b': 9.0}, 10, b'9\n', []]";
    for header in ["", "from __future__ import annotations"] {
        gives(program, &format!("{header}{body}"), expected);
    }
}

#[test]
fn variables_and_params_come_by_keyword_and_in_the_environment() {
    let program = "param N = -3; param NAMES = ('a', 'b');
        A.i.lr : python.'tasks.py:first' for i in 4..5, lr in ('0.5');
        Out = A.*.* : python.'tasks.py:second';";
    let tasks = "
import functools, os
def wrapped(function):
    return functools.wraps(function)(lambda *a, **k: function(*a, **k))
@wrapped
def first(NAMES, lr: float, other=1, *, N, i: str):
    return repr([NAMES, lr, other, N, i, os.popen('echo $i $lr $N $NAMES').read()])
async def second(*inputs: 'list[str]'):
    return inputs[0][0] + os.environ.get('lr', ' unset') + os.popen('printf %s $lr').read()";
    gives(program, tasks, r"[['a', 'b'], 0.5, 1, -3, '4', '4 0.5 -3 a,b\n'] unset");
}

#[test]
fn return_values_become_blocks_scatters_and_skips() {
    let program = "A B C D E L.* M.* Big Skip? Dir : python.'tasks.py:f';
        Never = Skip : 'exit 1';
        Out = A B C D E L.* M.* Big Dir : 'cat A B C D E L/* Dir/f > Out; grep . M/* >> Out; wc -c < Big >> Out';";
    let tasks = "
from pathlib import Path
def f():
    Path('d').mkdir()
    Path('d/f').write_text('inside\\n')
    many = {'x y': 1, 2: 'two', 'gone': None}
    return 2**70, 0.1, True, 'é\\n', bytearray(b'raw\\n'), [5, None, 6], many, bytes(99999), None, Path('d')";
    gives(program, tasks, "1180591620717411303424\n0.1\n1\né\nraw\n5\n6\ninside\nM/2:two\nM/x y:1\n99999\n");
}

#[test]
fn arrays_with_a_header_that_was_seen_before_are_read_and_written_as_numpy_does() {
    if Desk::new().shell("${RIDE_PYTHON:-python3} -c 'import numpy'").code != Some(0) {
        return skip("Python has no numpy");
    }
    let program = "A.* : python.'tasks.py:make'; Out = A.* A.* A.* A.* : python.'tasks.py:check';";
    let tasks = "
import io, numpy as np
def make():
    grids = [(np.arange(side * 50) + n).reshape(side, 50) for side in (0, 2, 30, 900) for n in (0, 1)]
    odd = [np.array(n, kind) for kind in ('f4', '?', 'U3', 'M8[s]', 'i2,f4') for n in (0, 1)]
    return [form for grid in grids for form in (grid, grid.T, grid[:, ::2], grid.astype('>c8'))] + odd
def check(arrays: 'list[np.ndarray]', again: 'list[np.ndarray]', kept: 'list[np.ndarray]', files: 'list[bytes]'):
    for made, array, file in zip(make() * 3, arrays + again + kept, files * 3):
        np.save(saved := io.BytesIO(), made)
        assert file == saved.getvalue() and np.array_equal(array, made)
        assert array.dtype == made.dtype and not array.flags.writeable
    return len(arrays)";
    gives(program, tasks, "42\n");
}

#[test]
fn numpy_arrays_are_mapped_and_numpy_is_imported_only_if_used() {
    if Desk::new().shell("${RIDE_PYTHON:-python3} -c 'import numpy'").code != Some(0) {
        return skip("Python has no numpy");
    }
    let program = "Plain : python.'tasks.py:plain'; Big Small = Plain : python.'tasks.py:make';
        Sum = Big Small Plain : python.'tasks.py:add'; Out = Plain Sum : system.cat;";
    let tasks = "
import mmap, sys
def plain(): return 'numpy' in sys.modules
def make(_):
    import numpy
    return numpy.arange(1e6).reshape(1000, 1000).T, numpy.ones(3, 'i2')
def add(big: 'np.ndarray', small: 'NDArray[np.int16]', _):
    owner = big
    while hasattr(owner, 'base'): owner = owner.base
    assert isinstance(owner, mmap.mmap) and not big.flags.writeable and small.dtype == 'i2'
    return big[1, 0] + small.sum()";
    gives(program, tasks, "0\n4.0\n");
}

#[test]
fn a_traceback_has_only_the_users_frames() {
    let desk = Desk::new();
    desk.write("helper.py", "import json\ndef parse():\n    return json.loads('{')\n");
    let tasks = "import helper\ndef f():\n    try: helper.parse()\n    except ValueError as error: raise KeyError('k') from error\n";
    let ended =
        run(&desk, "use 'helper.py'; Out : python.'tasks.py:f';", tasks).exits(1).says("KeyError: 'k'");
    let said = ended.stdout + &ended.stderr;
    let frames = said.lines().filter_map(|line| line.split_once("File ").map(|(_, frame)| frame));
    let expected =
        ["\"tasks.py\", line 3, in f", "\"helper.py\", line 3, in parse", "\"tasks.py\", line 4, in f"];
    assert_eq!(frames.collect::<Vec<_>>(), expected, "{said}");
    assert!(!desk.has("__pycache__"));
}

#[test]
fn each_mistake_is_named() {
    let mistakes = [
        ("def f(a:\n", "File \"tasks.py\", line 1"),
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        ("def ff(a): pass", "tasks.py has no function `f`; did you mean `ff`?"),
        ("f = 3", "`f` in tasks.py is of type int, not a function"),
        ("def f(a, b): pass", "f(a, b) cannot be called: missing a required argument: 'b'"),
        ("def f(a: int): pass", "cannot read the input In as int"),
        ("def f(a: complex): pass", "the input In cannot be decoded as complex"),
        ("def f(a: list): pass", "the input In is no gather"),
        ("def f(a): pass", "the code did not write Out"),
        ("def f(a): return 1, 2", "returned a tuple of 2, but the results of its rule are 1 (Out)"),
        ("def f(a): return [1]", "cannot encode a value of type list as the result Out"),
        ("def f(a): raise SystemExit('why')", "the code called sys.exit('why')"),
        ("def f(a): open('tasks.py')", "code files are in Path(__file__).parent"),
        ("def f(a): input()", "EOFError"),
    ];
    for (tasks, message) in mistakes {
        run(&Desk::new(), "In : 'echo text > In'; Out = In : python.'tasks.py:f';", tasks)
            .exits(1)
            .says(message);
    }
}

#[test]
fn files_may_have_the_names_of_standard_modules() {
    let desk = Desk::new();
    desk.write("random.py", "\u{feff}import random, json, statistics\r\ndef f(): return json.MINE + statistics.mean([random.randrange(1)])\r\n");
    desk.write("json.py", "MINE = 5");
    run(&desk, "use 'json.py'; Out : python.'random.py:f';", "").exits(0);
    assert_eq!(desk.read("out"), "5\n");
}

#[test]
fn a_function_may_be_in_a_package_and_use_a_process_pool() {
    for marker in ["kit/__init__.py", "kit/plain-folder"] {
        let desk = Desk::new();
        desk.write(marker, "");
        desk.write("kit/base.py", "def square(n): return n * n");
        let tasks = "import multiprocessing\nfrom .base import square
def own(n): return square(n)
def f():
    with multiprocessing.get_context('spawn').Pool(1) as pool: return sum(pool.map(own, range(4)))";
        desk.write("kit/steps.py", tasks);
        run(&desk, "use 'kit'; Out : python.'kit/steps.py:f';", "").exits(0);
        assert_eq!(desk.read("out"), "14\n");
    }
}

/// Each job gives its process's parent, and then what it finds of earlier jobs.
#[test]
fn a_spare_interpreter_brings_nothing_of_the_last_job() {
    let desk = Desk::with("Out : python.'tasks.py:f'; () = Out : home.'save out';");
    let node = desk.found("node", "--slots 1");
    let mut parents = Vec::new();
    for job in 1..=3 {
        let tasks = format!(
            "
import atexit, json, os, pathlib
atexit.register(print, 'too late')
def f():
    found = [hasattr(json, 'mark'), 'MARK' in os.environ, os.listdir(), os.listdir(pathlib.Path(__file__).parent)]
    json.mark = os.environ['MARK'] = '1'
    pathlib.Path(__file__).with_name('litter').touch()
    return f'{{os.getppid()}} {job} {{os.environ[\"RIDE_JOB\"]}} {{found}}'"
        );
        desk.write("tasks.py", tasks);
        desk.ride(&format!("submit main.ride --dir {}", node.dir)).exits(0);
        let out = desk.read("out");
        let (parent, rest) = out.split_once(' ').unwrap();
        assert_eq!(rest, format!("{job} {job} [False, False, [], ['tasks.py']]"));
        assert_eq!(desk.ride(&format!("logs {job} --dir {}", node.dir)).exits(0).stdout, "");
        parents.push(parent.to_owned());
    }
    parents.dedup();
    assert!(parents.len() < 3, "no job got a spare");

    desk.write("tasks.py", "import os\ndef f(): os.kill(os.getpid(), 11)");
    desk.ride(&format!("submit main.ride --dir {}", node.dir)).exits(1).says("killed by SIGSEGV");
}

#[test]
fn jobs_draw_different_numbers_from_the_numpy_of_a_spare() {
    let desk = Desk::with("Out : python.'tasks.py:f'; () = Out : home.'save out';");
    if desk.shell("${RIDE_PYTHON:-python3} -c 'import numpy'").code != Some(0) {
        return skip("numpy is not installed");
    }
    desk.write("tasks.py", "import numpy\ndef f(): return numpy.random.random()");
    let node = desk.found("node", "--slots 1");
    let draw = |_| {
        desk.ride(&format!("submit main.ride --dir {}", node.dir)).exits(0);
        desk.read("out")
    };
    assert_eq!(std::collections::BTreeSet::from_iter((0..4).map(draw)).len(), 4);

    desk.write("own/numpy.py", "WHOSE = 'own'");
    let tasks = "import os, sys\nsys.path.insert(0, os.environ['HERE'] + '/own')\nimport numpy\ndef f(): return numpy.WHOSE";
    desk.write("tasks.py", tasks);
    assert_eq!(draw(4), "own");
}

#[test]
fn a_package_that_is_installed_between_two_jobs_is_found() {
    let desk = Desk::with("Out : python.'tasks.py:f'; () = Out : home.'save out';");
    desk.shell("python3 -m venv --without-pip venv").exits(0);
    desk.write("tasks.py", "def f():\n    import late\n    return late.WORD");
    desk.write("checkout/late.py", "WORD = 'found'");
    let join =
        "RIDE_PYTHON=$HERE/venv/bin/python exec ride-node join --dir node --listen 127.0.0.1 --slots 1";
    let _node = Process::spawn(desk.command("bash").args(["-c", join]));
    desk.await_file("node/ticket");
    desk.ride("submit main.ride --dir node").exits(1).says("ModuleNotFoundError");
    desk.shell("cd venv/lib/*/site-packages && echo $HERE/checkout > late.pth").exits(0);
    desk.ride("submit main.ride --dir node").exits(0);
    assert_eq!(desk.read("out"), "found");
}

#[test]
fn a_very_quick_call_that_changes_folder_does_not_move_the_next() {
    let program = "A.i : python.'tasks.py:f' for i in 0..3000; Out = A.* : system.sum;";
    gives(
        program,
        "import os\ndef f(i):\n    return (os.chdir('/') or 0) if i % 2 else int(os.getcwd() == '/')",
        "0\n",
    );
}
