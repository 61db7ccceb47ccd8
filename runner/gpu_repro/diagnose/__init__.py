"""Follow-up runs: experiments that find out why the planned runs went as they did."""
