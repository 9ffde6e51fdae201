//! Prints the first rows of a table: `cargo run --example scan -- grpc://localhost:8815 /data/orders`.

use scanfleet_client::{Client, ScanRequest};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (server, table) = arguments.next().zip(arguments.next()).ok_or("usage: scan SERVER TABLE")?;
    let client = Client::new(&[server], std::env::var("SCANFLEET_TOKEN").ok().as_deref(), None)?;

    let mut reader = client.scan(&ScanRequest { limit: Some(10), ..ScanRequest::new(table) }).await?;
    while let Some(batch) = reader.next().await? {
        arrow::util::pretty::print_batches(&[batch])?;
    }
    println!("{} rows", reader.stats().rows);
    Ok(())
}
