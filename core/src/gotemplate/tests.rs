use super::*;
use crate::{AttemptId, Generation};

struct Fixed;

impl Sources for Fixed {
    fn env(&self, name: &str) -> Option<&str> {
        (name == "A").then_some("a")
    }

    fn secret(&mut self, name: &Name) -> Result<Option<Vec<u8>>, Halt> {
        Ok((name.as_str() == "db").then(|| br#"{"user":"u","password":"hunter2"}"#.into()))
    }

    fn service(&mut self, name: &Name) -> Result<Vec<ServiceInstance>, Halt> {
        let instance = |port: u16| ServiceInstance {
            attempt: AttemptId { seq: port.into(), generation: Generation(1) },
            host: Name::DEFAULT,
            address: "10.0.0.1".into(),
            port,
            tags: vec![format!("t{port}")],
        };
        Ok(if name.as_str() == "web" { vec![instance(1), instance(2)] } else { Vec::new() })
    }

    fn services(&mut self) -> Result<Vec<(Name, Vec<String>)>, Halt> {
        Ok(vec![(Name::DEFAULT, Vec::new())])
    }

    fn now(&self) -> Timestamp {
        Timestamp(86_400_000)
    }
}

fn rendered(text: &str) -> Result<String, String> {
    Parsed::new(text, ("{{", "}}"))?.render(&mut Fixed).map_err(|halt| halt.to_string())
}

#[test]
fn templates_render_as_in_go() {
    for (text, expected) in [
        ("a \n{{- /* c */ -}}\n b {{-3}} {{ \"}}\" }}", "ab -3 }}"),
        (
            r#"{{ or (env "B") "b" }}{{ env "A" | toUpper | printf "%s-%03d-%q" "x" 7 }}"#,
            "bx-007-\"A\"",
        ),
        (r#"{{range $i, $s := service "web"}}{{if $i}},{{end}}{{$s.Port}}{{end}}"#, "1,2"),
        (r#"{{with service "t2.web"}}{{(index . 0).Port}}{{end}}"#, "2"),
        (r#"{{range service "none"}}x{{else}}empty{{end}}"#, "empty"),
        (r#"{{$id := env "A" -}} {{len (nomadService 1 $id "web")}}"#, "1"),
        (r#"{{if keyExists "no"}}1{{else if eq 1 2 1}}2{{else}}3{{end}}"#, "2"),
        (r#"{{with secret "db"}}{{.Data.user}}{{.Data.data.user}}{{end}}"#, "uu"),
        (r#"{{(secret "db" | parseJSON).user}}{{keyOrDefault "no" "d"}}"#, "ud"),
        (
            r#"{{range $k, $v := nomadVar "db"}}{{$k}}={{$v.Value}};{{end}}"#,
            "password=hunter2;user=u;",
        ),
        ("{{$n := 0}}{{range 9}}{{if gt . 2}}{{break}}{{end}}{{$n = add $n .}}{{end}}{{$n}}", "3"),
        (r#"{{5 | subtract 2}} {{split "," "a,b" | toJSON}}"#, r#"3 ["a","b"]"#),
        (r#"{{timestamp}} {{timestamp "2006/01/02"}}"#, "1970-01-02T00:00:00Z 1970/01/02"),
        (r#"{{and false (key "no")}} {{regexReplaceAll "(a)b" "$1" "abab"}}"#, "false aa"),
    ] {
        assert_eq!(rendered(text).as_deref(), Ok(expected), "{text}");
    }
    let other = Parsed::new(r#"{{x}} [[ key "db" | len ]]"#, ("[[", "]]")).unwrap();
    assert_eq!(other.render(&mut Fixed).unwrap(), "{{x}} 33");
    assert_eq!(other.secrets().collect::<Vec<_>>(), ["db"]);
}

#[test]
fn faults_name_their_line_and_never_a_value() {
    let nested = format!("{{{{ {}1 }}}}", "(".repeat(10_000));
    for (text, expected) in [
        ("\n{{ nope }}", "line 2: unknown function nope"),
        ("{{ if 1 }}", "line 1: the block of line 1 needs an `end`"),
        ("{{ $x }}", "line 1: $x is not declared"),
        ("{{ env }}", "line 1: env cannot take 0 arguments"),
        ("{{ 1", "line 1: a closing }} is missing"),
        (&nested, "line 1: it nests over 48 deep"),
        (r#"{{ key "db" | parseInt }}"#, "line 1: parseInt: that is not a whole number"),
        (r#"{{ key "no" }}"#, "waiting for secret no, which is not set"),
        (
            r#"{{$a := printf "%255s" ""}}{{regexReplaceAll " *x| " "" (replaceAll " " $a $a)}}"#,
            "line 1: it takes too much work",
        ),
        ("{{range 99999999999}}{{end}}", "line 1: it takes too much work"),
        (
            "{{$s := `x`}}{{range 99}}{{$s = print $s $s}}{{end}}",
            "line 1: print: a text can be at most 1 MiB",
        ),
    ] {
        assert_eq!(rendered(text), Err(expected.into()));
    }
}

#[test]
fn consuls_additions_to_a_services_name_work_or_are_refused() {
    assert_eq!(
        rendered(r#"{{len (service "web|any")}}{{len (service "t1.web|passing")}}"#).unwrap(),
        "21"
    );
    assert!(rendered(r#"{{service "web|critical"}}"#).unwrap_err().contains("only healthy"));
    assert!(rendered(r#"{{service "web@east"}}"#).unwrap_err().contains("whole cluster"));
}
