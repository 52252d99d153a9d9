//! The few BPF instructions (RFC 9669) that picket's programs are written in.

use std::os::fd::AsRawFd;

#[repr(C)]
pub struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// A call takes its arguments in `R1` to `R5`, overwrites those, and returns its result in `R0`.
#[derive(Clone, Copy)]
pub enum Register {
    R0 = 0,
    R1 = 1,
    R2 = 2,
    R3 = 3,
    R4 = 4,
    /// Preserved across calls.
    R6 = 6,
    /// The frame pointer. The stack is at negative offsets from it.
    R10 = 10,
}

#[derive(Clone, Copy)]
pub enum Width {
    Byte = 0x71,
    Half = 0x69,
    Word = 0x61,
}

#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x15,
    NotEqual = 0x55,
}

/// Builds a program whose jumps all go forward, each to a label of type `L`.
pub struct Assembler<L> {
    instructions: Vec<Instruction>,
    /// The position and target of each jump whose label has not been placed yet.
    jumps: Vec<(usize, L)>,
}

impl<L: PartialEq> Assembler<L> {
    pub fn new() -> Self {
        Self {
            instructions: Vec::new(),
            jumps: Vec::new(),
        }
    }

    pub fn set(&mut self, to: Register, value: i32) -> &mut Self {
        self.push(0xb7, to as u8, 0, 0, value)
    }

    pub fn copy(&mut self, to: Register, from: Register) -> &mut Self {
        self.push(0xbf, to as u8, from as u8, 0, 0)
    }

    pub fn add(&mut self, to: Register, value: i32) -> &mut Self {
        self.push(0x07, to as u8, 0, 0, value)
    }

    pub fn mask(&mut self, to: Register, bits: i32) -> &mut Self {
        self.push(0x57, to as u8, 0, 0, bits)
    }

    pub fn load(&mut self, width: Width, to: Register, base: Register, offset: i16) -> &mut Self {
        self.push(width as u8, to as u8, base as u8, offset, 0)
    }

    pub fn store_word(&mut self, base: Register, offset: i16, from: Register) -> &mut Self {
        self.push(0x63, base as u8, from as u8, offset, 0)
    }

    /// Writes eight bytes of zeroes.
    pub fn clear(&mut self, base: Register, offset: i16) -> &mut Self {
        self.push(0x7a, base as u8, 0, offset, 0)
    }

    /// Loads a reference to `map`, to pass to a helper function.
    pub fn load_map(&mut self, to: Register, map: &impl AsRawFd) -> &mut Self {
        const IMMEDIATE_IS_MAP: u8 = 1;
        // A wide immediate takes two instructions.
        self.push(0x18, to as u8, IMMEDIATE_IS_MAP, 0, map.as_raw_fd())
            .push(0, 0, 0, 0, 0)
    }

    pub fn call(&mut self, helper: i32) -> &mut Self {
        self.push(0x85, 0, 0, 0, helper)
    }

    pub fn jump_if(
        &mut self,
        register: Register,
        condition: Condition,
        value: i32,
        label: L,
    ) -> &mut Self {
        self.jumps.push((self.instructions.len(), label));
        self.push(condition as u8, register as u8, 0, 0, value)
    }

    pub fn exit(&mut self) -> &mut Self {
        self.push(0x95, 0, 0, 0, 0)
    }

    /// Places `label` at the next instruction.
    pub fn label(&mut self, label: L) -> &mut Self {
        let here = self.instructions.len();
        for (at, _) in self.jumps.extract_if(.., |(_, to)| *to == label) {
            self.instructions[at].offset = (here - at - 1) as i16;
        }
        self
    }

    pub fn finish(&self) -> &[Instruction] {
        assert!(self.jumps.is_empty(), "every jump has its label");
        &self.instructions
    }

    fn push(&mut self, opcode: u8, to: u8, from: u8, offset: i16, immediate: i32) -> &mut Self {
        let registers = if cfg!(target_endian = "little") {
            from << 4 | to
        } else {
            to << 4 | from
        };
        self.instructions.push(Instruction {
            opcode,
            registers,
            offset,
            immediate,
        });
        self
    }
}
