//! Stops the client's data once the server may have forgotten the connection.
//!
//! A server that uses SYN cookies takes any segment with a valid cookie for the start of a new
//! connection, and a client that has seen one cookie can work out another for any sequence number.
//! What passed as a body or an old retransmission would then be read as a request.

use crate::Refusal;
use crate::context::require;

#[derive(Debug, Default)]
pub struct Ending {
    pub is_reset: bool,
    pub has_client_fin: bool,
    pub is_client_fin_acked: bool,
    pub has_server_fin: bool,
}

impl Ending {
    /// Checks a segment from the client that has data. `is_new` says whether it reaches past all
    /// earlier ones.
    #[inline]
    pub fn check_data(&self, is_new: bool) -> Result<(), Refusal> {
        if self.is_reset {
            return Err(Refusal::Reset);
        }
        // The server has every byte, and says so again each time that it repeats its FIN.
        if self.is_client_fin_acked && self.has_server_fin {
            return Err(Refusal::Early);
        }
        require(!(self.has_client_fin && is_new))
    }
}
