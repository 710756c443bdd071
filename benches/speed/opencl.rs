//! What a warm OpenCL closure costs, beside a bare launch and wait of its kernel on the same device.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::network::Network;
use crate::{Args, fan_out};

const CLOSURES: u64 = 100_000;
/// It writes `i` in eight decimal digits.
const SOURCE: &str = "kernel void digits(global uchar *r, int i) {
    for (size_t n = get_global_id(0); n < 7; n++) i /= 10;
    r[get_global_id(0)] = '0' + i % 10;
}";
const DIGITS: usize = 8;

#[derive(Clone, Copy)]
enum Case {
    Bare,
    Job { closures: u64 },
}

pub fn closures(args: &Args) -> Result<()> {
    let devices = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
    let Some(device) = devices.first().map(|&id| Device::new(id)) else {
        println!("There is no OpenCL device.");
        return Ok(());
    };
    let (count, network) = (CLOSURES / args.shrink, Network::start(&[1], &[])?);
    fs::write(network.path("digits.cl"), SOURCE)?;
    job(&network, 1)?;
    let cases = [Case::Bare, Case::Job { closures: count + 1 }, Case::Job { closures: 1 }];
    let [bare, many, one] = args.medians(cases, |case| match case {
        Case::Bare => bare(&device, count),
        Case::Job { closures } => job(&network, closures),
    })?;
    let (bare, closure) = (bare / count as f64, (many - one) / count as f64);
    println!(
        "| Device | A warm closure, on one slot | A bare launch and wait | Ratio | A job of one closure |"
    );
    println!("|---|---|---|---|---|");
    let (name, ratio) = (device.name()?, closure / bare);
    println!("| {name} | {:.1} µs | {:.1} µs | {ratio:.2} | {one:.2} s |", closure * 1e6, bare * 1e6);
    Ok(())
}

fn job(network: &Network, count: u64) -> Result<Duration> {
    let options = format!("with size = {DIGITS}, global = {DIGITS}");
    fan_out(network, "r = opencl.'digits.cl'", &options, count)
}

/// It reads no result but the last.
fn bare(device: &Device, count: u64) -> Result<Duration> {
    let context = Context::from_device(device)?;
    let queue = CommandQueue::create_default(&context, 0)?;
    let program = Program::create_and_build_from_source(&context, SOURCE, "").map_err(|log| anyhow!(log))?;
    let (kernel, mut last) = (Kernel::create(&program, "digits")?, [0; DIGITS]);
    // SAFETY: the arguments have the kernel's types, the grid is as large as the buffer, and the read blocks.
    let elapsed = unsafe {
        let buffer = Buffer::<u8>::create(&context, CL_MEM_READ_WRITE, DIGITS, std::ptr::null_mut())?;
        kernel.set_arg(0, &buffer.get())?;
        let launch = |i: u64| {
            let none = std::ptr::null();
            kernel.set_arg(1, &(i as i32))?;
            queue.enqueue_nd_range_kernel(kernel.get(), 1, none, &DIGITS, none, &[])?;
            queue.finish()
        };
        launch(0)?;
        let began = Instant::now();
        (1..=count).try_for_each(launch)?;
        let elapsed = began.elapsed();
        queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut last, &[])?;
        elapsed
    };
    ensure!(last == format!("{count:08}").as_bytes(), "the bare kernel's result is wrong");
    Ok(elapsed)
}
