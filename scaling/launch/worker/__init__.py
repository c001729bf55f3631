"""What runs inside a job: it claims trunks, and sees them through failures."""
