use crate::gotemplate::{
    Dialect::{self, Native, Nomad},
    Options, Parsed,
    tests::Fixed,
};

fn options(dialect: Dialect) -> Options {
    Options { dialect, ..Options::default() }
}

/// As `NAME=value|NAME=value`, or else the message.
fn read(template: &str, value: &str, dialect: Dialect) -> String {
    let parsed = Parsed::new(template, ("{{", "}}")).unwrap();
    match parsed.render_env(&mut Fixed::all(value), options(dialect)) {
        Ok((text, variables)) => {
            assert_eq!(Ok(text), parsed.render(&mut Fixed::all(value), options(dialect)));
            let pairs = variables.iter().map(|(name, value)| format!("{name}={value}"));
            pairs.collect::<Vec<_>>().join("|")
        }
        Err(halt) => halt.to_string(),
    }
}

#[test]
fn every_value_arrives_whole_wherever_it_is_put() {
    let pieces = ["", "a", " ", "\t", "\n", "\r", "#", "'", "\"", "\\", "\\n", "$", "B=", "é"];
    let lines = [
        (r#"A=x{{ secret "s" }}"#, "x@"),
        (r#"A={{ env "V" | sprig_quote }}"#, "@"),
        (r#"A={{ env "V" | sprig_squote }}"#, "@"),
        (r#"export A = {{ env "V" }} # note"#, "@"),
        (r#"A=u:{{ key "s" }}/x{{ env "V" }}"#, "u:@/x@"),
        (r#"A='<{{ env "V" }}>'"#, "<@>"),
        (r#"A="\t{{ env "V" }}\"" # note"#, "\t@\""),
        (r#"A={{ secret "s" | toJSON }}"#, "@"),
        (r#"A="{{ secret "s" | toJSON }}""#, "@"),
        (r#"A=x{{ key "s" | toJSON | trimSpace }}y"#, "x@y"),
        (r#"{{ $v := env "V" | toJSON }}A={{ with $v }}{{ or . "none" }}{{ end }}"#, "@"),
        (r#"A={{ printf "%q" (env "V") }}"#, "@"),
        (r#"A={{ printf "%s-%v" (env "V") (key "s") }}"#, "@-@"),
        (r#"{{ printf "%s='%s'\n" "A" (env "V") }}"#, "@"),
        (r#"{{ print "A=" (env "V" | toJSON) "\n" }}"#, "@"),
        (r#"A={{ env "V" | base64Encode | base64Decode }}"#, "@"),
        (r#"A="{{ env "V" | replaceAll "\\" "\\\\" | regexReplaceAll "\n" "\\n" }}""#, "@"),
        (r#"A='{{ env "V" | replaceAll "'" "'\"'\"'" }}'"#, "@"),
        ("# {{ env \"V\" }}\nA=1 # {{ env \"V\" }}", "1"),
    ];
    for (first, second) in pieces.iter().flat_map(|first| pieces.map(|second| (first, second))) {
        for value in [format!("{first}{second}"), format!("{first}B=x{second}")] {
            for (line, expected) in lines {
                let expected = format!("Y=0|A={}|Z=1", expected.replace('@', &value));
                for dialect in [Native, Nomad] {
                    let template = format!("Y=0\n{line}\nZ=1");
                    assert_eq!(read(&template, &value, dialect), expected, "{line} with {value:?}");
                }
            }
        }
    }
}

/// Each template has a few lines, and each line a few values among text of its own.
#[test]
fn any_value_in_any_template_sets_what_its_author_wrote_and_nothing_else() {
    let pieces: Vec<&str> =
        "a|é|🔥| |\t|\n|\r\n|#| #|'|\"|\\|\\n|$A|=|V0=|export |{{ env \"V\" }}|[|{|\u{85}"
            .split('|')
            .collect();
    let sources = [r#"secret "s""#, r#"key "s""#, r#"env "V""#, r#"env "V" | printf "%s""#];
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let value: String =
            (0..rng.usize(..12)).filter_map(|_| rng.choice(pieces.clone())).collect();
        let (mut template, mut expected) = (String::new(), Vec::new());
        for line in 0..rng.usize(1..4) {
            let quote = rng.choice(["", "'", "\""]).unwrap();
            let (mut written, mut meant) = (String::new(), String::new());
            for _ in 0..rng.usize(1..5) {
                let own = rng.choice(["", "", "x", "a=b", "://u:"]).unwrap();
                // Nomad takes the frame off a secret that stands alone.
                let own = if quote.is_empty() && written.is_empty() { "x" } else { own };
                written += &format!("{own}{{{{ {} }}}}", rng.choice(sources).unwrap());
                meant += &format!("{own}{value}");
            }
            let start = rng.choice(["", " ", "export "]).unwrap();
            let end = rng.choice(["\n", " \r\n", " # note\n", "\n\n# {{ env \"V\" }}\n"]).unwrap();
            template += &format!("{start}V{line}={quote}{written}{quote}{end}");
            expected.push((format!("V{line}"), meant));
        }
        let parsed = Parsed::new(&template, ("{{", "}}")).unwrap();
        for dialect in [Native, Nomad] {
            let read =
                parsed.render_env(&mut Fixed::all(&value), options(dialect)).map(|(_, it)| it);
            assert_eq!(read.as_ref(), Ok(&expected), "seed {seed}: {template} with {value:?}");
        }
    }
}

#[test]
fn the_authors_own_lines_read_as_their_format_says() {
    for (line, native, nomad) in [
        (" A = a=b  c #why\r", "a=b  c", "a=b  c"),
        (r#"A="x\n\"\ud83d\udd25" # c"#, "x\n\"🔥", "x\n\"🔥"),
        ("A='$y #z\\'", "$y #z\\", "$y #z\\"),
        ("A=", "", ""),
        ("\u{feff}A=1\rB=2", "1|B=2", "1|B=2"),
        ("A= # none", "", ""),
        ("A='a'b", "ab", "ab"),
        (r#"A="x" "y ""#, "x y ", "x y "),
        (r#"A=["p","q"]"#, r#"["p","q"]"#, "[p,q]"),
        ("A=#fff", "#fff", ""),
        ("A=a#b", "a#b", "a"),
        (r#"A=[{{ key "s" | toJSON }}]"#, r#"["v"]"#, "[v]"),
        (r#"A='[{{ key "s" | toJSON }}]'"#, r#"["v"]"#, r#"["v"]"#),
        (r#"A={{ key "s" | split "," | toJSON }}"#, r#"["v"]"#, r#"["v"]"#),
    ] {
        assert_eq!(read(line, "v", Native), format!("A={native}"), "{line}");
        assert_eq!(read(line, "v", Nomad), format!("A={nomad}"), "{line}");
    }
}

#[test]
fn names_can_be_put_in_and_cannot_bring_a_value_along() {
    let template = "{{ range $k, $v := nomadVar \"s\" }}\n{{ $k | toUpper }}={{ $v }}\n{{ end }}";
    assert_eq!(read(template, r#"{"a": "1\nC=3", "b": " #"}"#, Nomad), "A=1\nC=3|B=#");
    for name in ["a=1", "a\\nb", "#a", "export a"] {
        let said = read(template, &format!(r#"{{"{name}": "1"}}"#), Nomad);
        assert!(said.starts_with("line 2: a name that is put in"), "{name}: {said}");
    }
}

#[test]
fn a_secret_alone_on_a_line_is_a_file_and_nothing_else_is() {
    let file = "# note\nA=1\nB='2 #'\n";
    for line in [
        r#"{{ secret "s" }}"#,
        r#"  {{ key (env "V" | len | print) | trimSpace }} "#,
        r#"{{ with nomadVar "s" }}{{ .value }}{{ end }}"#,
        r#"{{ range key "s" | split "\n" }}{{ println . }}{{ end }}"#,
    ] {
        assert_eq!(read(&format!("{line}\nC=3"), file, Native), "A=1|B=2 #|C=3", "{line}");
    }
    for line in [
        r#"{{ env "V" }}"#,
        r#"{{ $v := env "V" }}{{ printf "%s\n" $v }}"#,
        r#"{{ printf (env "V") }}"#,
        r#"{{ scratch.Set "k" (env "V") }}{{ "\n" }}{{ scratch.Get "k" }}"#,
        r#"{{ range env "V" | split "\n" }}{{ println . }}{{ end }}"#,
        r#"{{ keyOrDefault "s" (env "V") }}"#,
        r#"{{ key "s" | replaceAll "1" (env "V") }}"#,
        r#"{{ printf "a=%s" (key "s") | toUpper }}"#,
    ] {
        assert!(read(line, file, Native).starts_with("line 1: only a secret can"), "{line}");
    }
}

#[test]
fn what_needs_a_guess_is_named_by_its_line_and_not_quoted() {
    for (line, value, why) in [
        ("hunter2", "", "it is not NAME=value"),
        ("=x", "", "it is not NAME=value"),
        ("A B=c", "", "it is not NAME=value"),
        (r#"A="{{ key "s" }}"#, "hunter2\"", "a closing \" is missing"),
        (r#"A='{{ key "s" }}"#, "hunter2'", "a closing ' is missing"),
        (r#"A="\{{ key "s" }}""#, "nhunter2", "a backslash starts"),
        (r#"A=x#{{ key "s" }}"#, "hunter2", "a # would cut off"),
        (r#"A={{ key "s" }}"#, "hunter2\0", "NUL byte"),
        (r#"{{ key "s" }}"#, "A=x#hunter2", "line 1: a # would cut off"),
        (r#"{{ key "s" }}"#, "A=1\nhunter2", "in the text that it loads, line 2: it is not"),
    ] {
        let said = read(&format!("Z={{{{ key \"s\" | len }}}}\n\n{line}\nY=1"), value, Nomad);
        assert!(said.starts_with("line 3: ") && said.contains(why), "{line}: {said}");
        assert!(!said.contains("hunter2"));
    }
}

#[test]
fn a_missing_field_fails_a_native_template() {
    let with = |line: &str| format!("{{{{ with nomadVar \"s\" }}}}{line}{{{{ end }}}}");
    let secret = r#"{"password": "p"}"#;
    assert!(read(&with("A={{ .pasword }}"), secret, Native).contains("is missing"));
    assert_eq!(read(&with("A={{ .pasword }}"), secret, Nomad), "A=");
    assert_eq!(read(&with(r#"A={{ .port | default "80" }} # {{ .x }}"#), secret, Native), "A=80");
}

#[test]
fn a_lone_secret_loses_its_frame_in_a_nomad_file_and_nothing_else() {
    for (value, nomad) in [
        ("v\n", "v"),
        ("'a b'", "a b"),
        (r#""a\nb""#, "a\nb"),
        (r#"p"a's#s\n"#, r#"p"a's#s\n"#),
        ("'a'b'", "'a'b'"),
        ("1\nB=2\n", "1\nB=2\n"),
    ] {
        assert_eq!(read(r#"A={{ key "s" }}"#, value, Nomad), format!("A={nomad}"));
        assert_eq!(read(r#"A={{ key "s" }}"#, value, Native), format!("A={value}"));
    }
}
