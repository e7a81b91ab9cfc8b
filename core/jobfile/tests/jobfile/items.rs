//! Lists and tables of items, as people save them.

use orch_jobfile::read_items;

/// Each item's variables.
fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<Vec<(String, String)>>, String> {
    let file = read_items(name, bytes.as_ref())?;
    assert!(file.pages.iter().all(|page| page.problem().is_none()));
    let row = |index| file.pages.iter().rev().find_map(|page| page.row(index)).unwrap();
    Ok((0..file.items.rows).map(|index| file.items.variables(&row(index))).collect())
}

fn values(name: &str, text: &str) -> Vec<Vec<String>> {
    let rows = read(name, text).unwrap().into_iter();
    rows.map(|row| row.into_iter().map(|(_, value)| value).collect()).collect()
}

#[test]
fn values_stay_text() {
    let list = "\u{feff}007\r\n\r\n  $(id) \"a,b\" ${job.name}\r\n# 1e3";
    assert_eq!(values("in.txt", list), [["007"], ["  $(id) \"a,b\" ${job.name}"], ["# 1e3"]]);
    let table = "a,b\n1.50,\" x,\n\"\"y\"\" \"\n=1+1,5\" disk\n";
    let expected = [
        ["1.50", " x,\n\"y\" ", "1.50,\" x,\n\"\"y\"\" \""],
        ["=1+1", "5\" disk", "=1+1,\"5\"\" disk\""],
    ];
    assert_eq!(values("in.csv", table), expected);
    assert_eq!(values("in.tsv", "a\tb\n1,2\t{\"k\": 1}\n")[0][..2], ["1,2", "{\"k\": 1}"]);
    assert_eq!(values("in.csv", "path\r\r\na;b\r\r\nc;d\r\r\n"), [["a;b"; 2], ["c;d"; 2]]);
}

#[test]
fn a_spreadsheets_table_reads_like_a_clean_one() {
    let clean = "sample,learning rate\n007,0.1\n\"b, c\",\n";
    let expected = read("in.csv", clean).unwrap();
    assert_eq!(expected[0][1], ("ORCH_ITEM_LEARNING_RATE".into(), "0.1".into()));
    for text in [
        "\u{feff}Sample;Learning Rate\r\n007;0.1\r\nb, c;\r\n;\r\n",
        "sep=;\nsample;learning rate;\n=\"007\";0.1;\nb, c;;",
        "Plan,\n,\nsample , learning rate\n007, 0.1\n  \n\"b, c\",\n",
        "# Exported\nsample\tlearning rate\r007\t0.1\rb, c\t\r",
        ",sample,learning rate\n0,007,0.1\n,sample,learning rate\n1,\"b, c\",\n",
    ] {
        assert_eq!(read("IN.CSV", text).as_ref(), Ok(&expected), "{text:?}");
    }
    let utf16 = format!("\u{feff}{clean}");
    assert_eq!(
        read("in.csv", Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes))),
        Ok(expected)
    );
}

#[test]
fn what_could_be_misread_is_refused_with_its_line() {
    let long = format!("a\n{}\n", "x".repeat(40_000));
    for (text, words) in [
        (&b"a,b\n1,2\n\n3,4,5\n"[..], "in.csv:4: "),
        (b"a,b\n1,\"x\n2,y\n", "in.csv:2: a quotation mark"),
        (b"name\nSmith, J\n", "does not name"),
        (b"1,2\n3,4\n", "must name the columns"),
        (b"/data/a\n/data/b\n", "must name the columns"),
        (b"a.bam\nb.bam\n", "must name the columns"),
        (b"s1,0.1\ns2,0.2\n", "must name the columns"),
        (b"a b,A-B\n1,2\n", "both be ORCH_ITEM_A_B"),
        (b"a,b\nx,1\nTotal,1\n", "row of totals"),
        (b"a,b\n", "no items under its header"),
        (b"a\ncaf\xe9\n", "UTF-8"),
        (b"a\nx\0\n", "NUL"),
        (long.as_bytes(), "at most 32 KiB"),
    ] {
        let refusal = read("in.csv", text).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_long_list_is_cut_into_pages() {
    let lines: String = (0..5000).map(|number| format!("{number}\n")).collect();
    let file = read_items("in", lines.as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(file.pages.iter().map(|page| page.first)), [0, 2048, 4096]);
    assert_eq!(file.pages[2].row(4999).unwrap(), ["4999"]);
    assert_eq!(file.pages[1].row(4096), None);
}
