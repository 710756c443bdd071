//! `completions` and `manual`: what shells and `man` know of the three programs.

use std::path::Path;

use clap::Command;
use clap_complete::Shell;

use crate::error::{Error, Result};
use crate::output;

pub fn completions(programs: Vec<Command>, shell: Shell, name: &str) -> Result<()> {
    let names = Vec::from_iter(programs.iter().map(Command::get_name)).join(", ");
    let mut program = (programs.into_iter().find(|program| program.get_name() == name))
        .ok_or_else(|| Error::refused(format!("there is no program `{name}`; they are {names}")))?;
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, name, &mut script);
    // For bash it spells a `-` in a program's name in two ways, and then finds none of its subcommands.
    let (wrong, right) = (name.replace('-', "__subcmd__"), name.replace('-', "__"));
    output::print(String::from_utf8_lossy(&script).replace(&wrong, &right))
}

pub fn write_pages(programs: Vec<Command>, folder: &Path) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(folder)?;
        programs.into_iter().try_for_each(|program| {
            let mut program = program.disable_help_subcommand(true);
            program.build();
            write_page(&program, folder)
        })
    };
    write().map_err(|error| Error::failed(format!("cannot write the pages to {}: {error}", folder.display())))
}

fn write_page(command: &Command, folder: &Path) -> std::io::Result<()> {
    let page = clap_mangen::Man::new(command.clone());
    let page = page.source(concat!("RiDE ", env!("CARGO_PKG_VERSION"))).manual("RiDE Manual");
    let mut roff = Vec::new();
    page.render(&mut roff)?;
    // An empty date is dropped from the title's words, and the others would move up. `EXTRA` is the help's last part.
    let roff = String::from_utf8_lossy(&roff).replacen(" 1  \"RiDE", " 1 \"\" \"RiDE", 1);
    std::fs::write(folder.join(page.get_filename()), roff.replace(".SH EXTRA", ".SH NOTES"))?;
    let mut shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    shown.try_for_each(|subcommand| write_page(subcommand, folder))
}
