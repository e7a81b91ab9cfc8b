//! HCL's values. `hcl_values.tsv` has what Nomad makes of each expression, and an end-to-end test
//! asks Nomad again.

use std::io;

use base64::prelude::*;
use orch_jobfile::{Contents, Options, read_with};
use rsa::{
    BigUint, RsaPrivateKey,
    pkcs1::{EncodeRsaPrivateKey, LineEnding},
    traits::PublicKeyParts,
};

fn list_folder(path: &str) -> io::Result<Vec<(String, bool)>> {
    let names: &[&str] = match path.replace("sub/../", "").trim_matches(['.', '/']) {
        "d" => &[".h.txt", "a.txt", "b.yml", "sub"],
        "d/sub" => &["c.txt"],
        loop_ if loop_.starts_with("loop") => &["sub", "sub"],
        _ => return Err(io::ErrorKind::NotFound.into()),
    };
    Ok(names.iter().map(|name| (name.to_string(), *name == "sub")).collect())
}

fn read(top: &str, expression: &str, random: Option<u128>) -> Result<Contents, String> {
    let task =
        format!("driver = \"exec\"\nconfig {{ command = \"x\" }}\nenv {{\nV = {expression}\n}}");
    let file = format!("{top}\njob \"j\" {{\ntask \"t\" {{\n{task}\n}}\n}}");
    let options = Options { list_folder: Some(&list_folder), random, ..Options::default() };
    read_with("j.nomad", file.as_bytes(), &options).map_err(|it| it.to_string())
}

fn value(top: &str, expression: &str, random: Option<u128>) -> String {
    let read = read(top, expression, random).unwrap_or_else(|problems| panic!("{problems}"));
    read.jobs[0].groups["t"].tasks["t"].env["V"].clone()
}

#[test]
fn expressions_have_the_values_that_nomad_gives_them() {
    let rows = include_str!("hcl_values.tsv").lines().map(|line| line.split_once('\t').unwrap());
    let found = rows.map(|(expression, theirs)| {
        (expression, theirs, value("", &format!("try(jsonencode({expression}), \"error\")"), None))
    });
    let wrong: Vec<_> = found.filter(|(_, theirs, ours)| theirs != ours).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn types_reach_through_variables_and_locals() {
    let top = r#"
variable "v" {
  type    = object({ names = set(string), text = string })
  default = { names = ["b", "a"], text = "t" }
}
variable "unset" {}
locals {
  all  = setunion(["x"])
  text = upper(var.unset)
}"#;
    for (expression, wanted) in [
        ("[for key, _ in var.v.names : key]", r#"["a","b"]"#),
        ("[for key, _ in local.all : key]", r#"["x"]"#),
        ("[true ? 1 : var.v.text, true ? 2 : local.text, true ? 3 : var.unset]", r#"["1","2",3]"#),
    ] {
        assert_eq!(value(top, &format!("jsonencode({expression})"), None), wanted);
    }
}

#[test]
fn random_values_differ_between_readings_and_calls() {
    let [one, other] = [1, 2].map(|seed| value("", "\"${uuidv4()} ${uuidv4()}\"", Some(seed)));
    assert!(one != other && one[..36] != one[37..], "{one} {other}");
    assert_eq!(read("", "uuidv4()", None).unwrap().warnings.len(), 1);
    let hash = |seed| value("", "bcrypt(\"word\", 4)", Some(seed));
    assert!(hash(1).starts_with("$2a$04$") && hash(1) != hash(2));
    assert!(bcrypt::verify("word", &hash(1)).unwrap());
}

#[test]
fn rsadecrypt_opens_what_the_public_key_has_sealed() {
    // Two of Mersenne's primes, so that no key is stored.
    let [p, q] = [127_usize, 521].map(|bits| (BigUint::from(1_u8) << bits) - 1_u8);
    let key = RsaPrivateKey::from_p_q(p, q, 65_537_u32.into()).unwrap();
    let padded = [&[2][..], &vec![0xff; key.size() - 7], b"\0word"].concat();
    let sealed = BigUint::from_bytes_be(&padded).modpow(key.e(), key.n()).to_bytes_be();
    let (sealed, pem) = (BASE64_STANDARD.encode(sealed), key.to_pkcs1_pem(LineEnding::LF).unwrap());
    assert_eq!(value("", &format!("rsadecrypt({sealed:?}, {:?})", *pem), None), "word");
}

#[test]
fn costly_calls_are_refused_at_once() {
    for (expression, cause) in [
        ("bcrypt(\"a\", 31)".to_owned(), "cost is at most 12"),
        ("length(fileset(\"loop\", \"**\"))".to_owned(), "32 MiB"),
        (format!("length(fileset(\"d\", \"{}\"))", "{a,b}".repeat(64)), "32 MiB"),
        ("cidrsubnet(\"::/0\", 200, 1)".to_owned(), "no room"),
    ] {
        let found = read("", &expression, None).unwrap_err();
        assert!(found.contains(cause), "{found}");
    }
}

#[test]
fn a_path_starts_in_the_working_folder_and_else_beside_the_job_file() {
    let include = |path: &str| match path {
        "/work/both" | "both" | "beside" => Ok(path.into()),
        _ => Err(io::ErrorKind::NotFound.into()),
    };
    let options = Options {
        include: Some(&include),
        working_folder: Some("/work".into()),
        ..Options::default()
    };
    let config = "config {\ncommand = file(\"both\")\nargs = [file(\"beside\")]\n}";
    let file = format!("job \"j\" {{\ntask \"t\" {{\ndriver = \"exec\"\n{config}\n}}\n}}");
    let read = read_with("j.nomad", file.as_bytes(), &options).unwrap();
    assert_eq!(read.jobs[0].groups["t"].tasks["t"].command, ["/work/both", "beside"]);
}
