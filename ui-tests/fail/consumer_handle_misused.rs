struct Mail;

#[wrpc::unit]
impl Mail {
    #[consumer(queue = "mail")]
    fn mail(&self, _to: String, _copies: u32) {}
}

async fn publish(publisher: &wrpc::broker::Publisher) -> wrpc::Result<()> {
    Mail::mial_queue(publisher).publish("ada", 1).await?;
    Mail::mail_queue(publisher).publish("ada", "one").await?;
    Mail::mail_queue(publisher).publish("ada").await
}

fn main() {}
