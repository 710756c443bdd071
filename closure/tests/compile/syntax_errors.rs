//! Programs that do not parse. Each mistake gives one error, and the parser goes on.

use expect_test::expect;

use crate::Terminal;

#[test]
fn a_missing_semicolon_costs_no_statement() {
    Terminal::default().refuses(
        "param N = 3\nA : 'x'\nB.i =\n  A : r = 'x'\n  a for i in 0..N\n() = B.0 C : 'x';\n",
        expect![[r#"
            error: missing `;` at the end of this statement
             --> main.ride:1:12
              |
            1 | param N = 3
              |            ^
              |
              = help: add `;` here

            error: missing `;` at the end of this statement
             --> main.ride:2:8
              |
            2 | A : 'x'
              |        ^
              |
              = help: add `;` here

            error: missing `;` at the end of this statement
             --> main.ride:5:18
              |
            5 |   a for i in 0..N
              |                  ^
              |
              = help: add `;` here

            error: nothing makes `C`
             --> main.ride:6:10
              |
            6 | () = B.0 C : 'x';
              |          ^
              |
              = help: add a statement that makes it; a file is read with `C : home.'load PATH';`
        "#]],
    );
}

#[test]
fn a_missing_quote_is_reported_where_it_is_missing() {
    Terminal::default().refuses(
        "A : 'echo 1 > A;\nB = A : 'cat A > B';\nC = B D : 'x';\n",
        expect![[r#"
        error: this string is never closed
         --> main.ride:1:5
          |
        1 | A : 'echo 1 > A;
          |     ^
          |
          = help: end it with `'`; strings have no escapes, so write one that holds quotes as '''…'''

        error: nothing makes `D`
         --> main.ride:3:7
          |
        3 | C = B D : 'x';
          |       ^
          |
          = help: add a statement that makes it; a file is read with `D : home.'load PATH';`
    "#]],
    );
}

#[test]
fn a_broken_statement_does_not_make_its_readers_errors() {
    Terminal::default().set("N", "1").refuses_each(
        &["param N 3; A.N, B : 'x'; C = A.N B : 'x' where N"],
        expect![[r#"
            param N 3; A.N, B : 'x'; C = A.N B : 'x' where N
              1:9 expected `=`, found `3`
                a param has a default, as in `param N = 1;`
              1:15 expected `=` or `:`, found `,`
                only spaces stand between names
        "#]],
    );
}

#[test]
fn stray_characters_get_a_likely_fix() {
    Terminal::default().refuses_each(
        &[
            "A : ‘echo; x’; B = A : “y”;",
            "A[i] : 'x' for i in 0..3;",
            "A.$i : 'x' for i in 0..3;",
            "// Comment\nA : 'x';",
            "A → B : 'x';",
            "A : 'it's';",
            "A : '''x;\nB : 'y';",
            "A : 'x' where 1 & 2;",
        ],
        expect![[r#"
            A : ‘echo; x’; B = A : “y”;
              1:5 `‘` is a typographic quote
                write strings with straight quotes, ' or "
              1:24 `“` is a typographic quote
                write strings with straight quotes, ' or "
            A[i] : 'x' for i in 0..3;
              1:2 unexpected `[`
                segments follow dots, as in `A.i`, and lists stand in `( )`
            A.$i : 'x' for i in 0..3;
              1:3 unexpected `$`
                outside strings, a variable or a param stands without `$`
            // Comment
            A : 'x';
              1:1 unexpected `//`
                a comment starts with `#`, and division is `/`
            A → B : 'x';
              1:3 unexpected character U+2192
            A : 'it's';
              1:10 this string is never closed
                end it with `'`; strings have no escapes, so write one that holds quotes as '''…'''
            A : '''x;
            B : 'y';
              1:5 this string is never closed
                end it with `'''`; strings have no escapes, so write one that holds quotes as '''…'''
            A : 'x' where 1 & 2;
              1:17 unexpected `&`
                the operators are `&&` and `||`; a command stands in quotes
        "#]],
    );
}

#[test]
fn slips_in_names_get_a_likely_fix() {
    Terminal::default().refuses_each(
        &[
            "A. 1 : 'x'; B = A .1 : 'x';",
            "A.i+1 : 'x' for i in 0..3;",
            "A = B.0..3 : 'x';",
            "A = B? : 'x';",
            "A = B (C) : 'x';",
            "A.in : 'x';",
            "A.1st : 'x';",
            "A.99999999999999999999 : 'x';",
            "= A : home.save;",
            "A = 'x';",
            "(A B) : 'x';",
            "parm N = 3;",
            "use tools;",
        ],
        expect![[r#"
            A. 1 : 'x'; B = A .1 : 'x';
              1:2 a space stands beside this dot
                remove the space
              1:19 a space stands beside this dot
                remove the space
            A.i+1 : 'x' for i in 0..3;
              1:4 expected `=` or `:`, found `+`
                arithmetic stands in parentheses, as in `X.(i+1)`, and text in quotes
            A = B.0..3 : 'x';
              1:8 expected `:`, found `..`
                a range stands in parentheses, as in `Part.(0..N)`
            A = B? : 'x';
              1:6 expected `:`, found `?`
                only a result can be optional
            A = B (C) : 'x';
              1:7 expected `:`, found `(`
                each alternative lists all its inputs, as in `(A B) (A C)`
            A.in : 'x';
              1:3 expected a segment, found the reserved word `in`
            A.1st : 'x';
              1:3 `1st` is not an integer
                as text, it needs quotes: `'1st'`
            A.99999999999999999999 : 'x';
              1:3 this number does not fit in a 64-bit integer
                as text, it needs quotes
            = A : home.save;
              1:1 expected a result, found `=`
                a closure without results starts with `()`
            A = 'x';
              1:5 expected an input, found a string
                a closure without inputs is written `Name : code`
            (A B) : 'x';
              1:2 expected `)`, found `A`
                results stand without parentheses; `()` means none
            parm N = 3;
              1:10 expected an input, found `3`
                did you mean `param`?
            use tools;
              1:5 expected a path in quotes, found `tools`
        "#]],
    );
}

#[test]
fn slips_in_code_and_clauses_get_a_likely_fix() {
    Terminal::default().refuses_each(
        &[
            "A : ;",
            "A : ./tool;",
            "A : my-tool;",
            "A : echo 1 > A;",
            "A : 'x' B : 'y';",
            "A.i for i in 0..3 : 'x';",
            "A.i : 'x' for i = 0..3;",
            "A.i : 'x' for i in (0..3);",
            "A.i : 'x' for i in 0..=3;",
            "A.i.j : 'x' for i in 0..3 j in 0..3;",
            "A.i : 'x' for i in 0..3 where i = 1;",
            "A.i : 'x' for i in 0..3 were i > 1;",
            "A : 'x' wiht time = '1s';",
            "A : 'x' wiht keep;",
            "A : 'x' retries = 2;",
            "A.r : 'x' for r in (0.1, 0.01);",
            "A : 'x' with time = 90s;",
            "A : system.'calc 1 +';",
            "A : system.'calc 1 2';",
            "while (A : 'x') ( B : 'y';",
        ],
        expect![[r#"
            A : ;
              1:4 expected code, found the end of the statement
                a command stands in quotes, as in `'./my-tool In > Out'`
            A : ./tool;
              1:5 expected code, found `.`
                a command stands in quotes, as in `'./my-tool In > Out'`
            A : my-tool;
              1:5 code without quotes is one identifier
                a command stands in quotes, as in `'./my-tool In > Out'`
            A : echo 1 > A;
              1:12 expected `for`, `where`, `with` or `;`, found `>`
                a command stands in quotes, and so does a local name with `/`
            A : 'x' B : 'y';
              1:11 expected `for`, `where`, `with` or `;`, found `:`
                is a `;` missing between two statements?
            A.i for i in 0..3 : 'x';
              1:5 expected `:`, found `for`
                clauses come last, after the code
            A.i : 'x' for i = 0..3;
              1:17 expected `in`, found `=`
                a binder is written `i in 0..10` or `s in ('a', 'b')`
            A.i : 'x' for i in (0..3);
              1:22 expected `)`, found `..`
                in a `for`, a range stands without parentheses
            A.i : 'x' for i in 0..=3;
              1:23 expected an expression, found `=`
                a range leaves out its end: write `0..N+1`
            A.i.j : 'x' for i in 0..3 j in 0..3;
              1:27 expected `for`, `where`, `with` or `;`, found `j`
                is a `,` missing before it?
            A.i : 'x' for i in 0..3 where i = 1;
              1:33 expected an operator, found `=`
                compare with `==`
            A.i : 'x' for i in 0..3 were i > 1;
              1:25 expected `for`, `where`, `with` or `;`, found `were`
                did you mean `where`?
            A : 'x' wiht time = '1s';
              1:19 expected `for`, `where`, `with` or `;`, found `=`
                did you mean `with`, not `wiht`?
            A : 'x' wiht keep;
              1:9 2 local names for 0 inputs
                did you mean `with`, not `wiht`?
            A : 'x' retries = 2;
              1:17 expected `for`, `where`, `with` or `;`, found `=`
                is a `with` missing before the key, or a `;` between two statements?
            A.r : 'x' for r in (0.1, 0.01);
              1:21 `0.1` is not an integer
                as text, it needs quotes: `'0.1'`
            A : 'x' with time = 90s;
              1:21 `90s` is not an integer
                as text, it needs quotes: `'90s'`
            A : system.'calc 1 +';
              1:21 expected an expression, found the end of the string
            A : system.'calc 1 2';
              1:20 expected an operator, found `2`
            while (A : 'x') ( B : 'y';
              1:27 expected `)`, found the end of the statement
        "#]],
    );
}
