//! Reads an event from standard input, and prints the figures for `make bench ONLY=encoding`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("{}", dynamerge::encoding_speed(&std::io::read_to_string(std::io::stdin())?)?);
    Ok(())
}
